"""The models on which samplers are compared, in each of three languages.

ppl gets each as it is written on a blackboard. A peer gets a centred and a non-centred text wherever they differ.
"""
