"""Characters within a scene."""
