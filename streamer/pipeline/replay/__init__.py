"""`streamer replay`: landing dead letters as if they had been good when they first came."""
