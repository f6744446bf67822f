"""Each measure runs its contestants, verifies their output, and gives their figures."""
