"""What LIBSVM's three tools do. Nothing here imports scikit-learn, which would double their running time."""
