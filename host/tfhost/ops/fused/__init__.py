"""Ops that stand for several stock ops."""
