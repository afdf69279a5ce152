"""The flags that name a party and an exchange."""

from models.runs.flags import Flags, path, secret, text


class PartyFlags(Flags):
    site = text(None, "This party's name, such as north")
    keys_dir = path(
        "data/keys", "Folder of this party's secret keys, and of what it has promised in each study"
    )


class ExchangeFlag(Flags):
    exchange = secret(
        "A folder that all parties share, or an fsspec URL such as sftp://host/path or s3://bucket/path"
    )
