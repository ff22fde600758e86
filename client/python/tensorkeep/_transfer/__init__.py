"""Moving values between a state's tensors and the C++ client."""
