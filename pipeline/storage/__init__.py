"""Files on disk: durable writes, digests, cached artifacts and their locks."""
