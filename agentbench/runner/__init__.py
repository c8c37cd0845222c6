"""Takes points through launch, replay and verdict."""
