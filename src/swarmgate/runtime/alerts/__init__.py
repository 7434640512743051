"""Warnings about budgets, and their delivery."""
