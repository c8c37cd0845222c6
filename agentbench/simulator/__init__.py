"""An engine and cache model, and its vLLM-shaped HTTP front."""
