"""The intersection kernel and the SVM solver."""
