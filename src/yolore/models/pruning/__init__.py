"""Structured pruning: removes whole channels and blocks, so that the result is an ordinary, smaller model.

General pruning libraries trace channels through `torch.autograd`. They cannot preserve the equal halves of a
C2f block or the width ratios that Ultralytics needs to rebuild a layer, so `dependency_graph` traces each
block type explicitly.
"""
