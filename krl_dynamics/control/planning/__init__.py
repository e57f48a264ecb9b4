"""The inside of `MPC`: sixteen plans at once, found by sampling and refined by iterative LQR."""
