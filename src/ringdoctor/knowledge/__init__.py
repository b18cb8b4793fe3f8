"""What is known of MLX's failures, as data."""
