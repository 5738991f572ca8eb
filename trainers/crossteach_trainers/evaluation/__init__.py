"""Running a detector over images, and scoring what it finds."""
