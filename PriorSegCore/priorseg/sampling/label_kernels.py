"""What the kernels that read label maps have in common.

The file's name ends in `kernels` so that a change here has them compiled again.
"""

ABSTAIN = 65535  # the 16-bit label of an atlas or rater that has no say at a voxel
