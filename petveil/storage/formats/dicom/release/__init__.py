"""Build released DICOM files anew, from an allow-list."""
