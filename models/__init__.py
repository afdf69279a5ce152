"""Features, teachers and students."""

from models.release.predictor import Release, load_release

__all__ = ["Release", "load_release"]
