"""The scheduler and the streaming client."""
