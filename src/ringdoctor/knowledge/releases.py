"""MLX releases whose behaviour differs."""

# Before it, a rank that loses a peer hangs; from it on, that rank raises (mlx#4060, mlx#3742).
FIRST_TO_RAISE = (0, 32, 1)
# Its JACCL all_reduce can give wrong values (mlx#3451).
JACCL_RACE = (0, 31, 2)
