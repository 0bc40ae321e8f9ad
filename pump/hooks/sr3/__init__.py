"""Sarracenia's flow callbacks, run as hooks. Only the callbacks themselves import sr3."""
