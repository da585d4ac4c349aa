"""What each operator means at each opset, and how to say it at another."""
