"""DICOM pixels as a viewer shows them."""
