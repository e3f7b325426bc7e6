"""Readers and writers of files. They import no torch, and unpickle and evaluate nothing."""
