"""From a scene to its contact: what can touch, its shapes and model, and what is stored or read."""
