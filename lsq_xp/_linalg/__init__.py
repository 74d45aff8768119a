"""QR, least squares and total least squares: check the call, choose the way, pack the result."""
