"""`agentbench golden measure`: acceptance lengths from servers that really verify."""
