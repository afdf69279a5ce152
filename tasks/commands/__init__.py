"""Commands around the runs: comparing, inspecting, planning, predicting and exporting."""
