"""The drag of still air or water, and of wind."""
