"""From a command to a proven patch: capture its hot kernels, tune each as a task, and prove the champions together."""
