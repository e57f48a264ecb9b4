"""State estimation: the Kalman filter and smoother that fits, predictions and observers share."""
