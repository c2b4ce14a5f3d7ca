"""The machines in scikit-learn's conventions."""
