"""Labelled sets: tables, folders, IRMA and MedMNIST."""
