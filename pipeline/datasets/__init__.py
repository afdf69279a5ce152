"""Where rows come from. Private rows and public rows are separate types, in separate modules."""
