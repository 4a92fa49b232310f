"""Many runs in one folder: variants, seeds and their comparison."""
