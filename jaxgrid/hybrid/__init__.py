"""Learned devices and parts, which run inside a physical grid."""
