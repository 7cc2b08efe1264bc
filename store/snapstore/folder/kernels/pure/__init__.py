"""The reference for each kernel in ../native, and its stand-in where there was no compiler."""

from snapstore.folder.kernels.pure.comparison import compare_batch as compare_batch
from snapstore.folder.kernels.pure.comparison import names_batch as names_batch
from snapstore.folder.kernels.pure.files import check_batch as check_batch
from snapstore.folder.kernels.pure.files import clone_batch as clone_batch
from snapstore.folder.kernels.pure.files import create_batch as create_batch
from snapstore.folder.kernels.pure.files import names_in as names_in
from snapstore.folder.kernels.pure.files import open_folder as open_folder
from snapstore.folder.kernels.pure.files import read_batch as read_batch
from snapstore.folder.kernels.pure.files import stat_batch as stat_batch
from snapstore.folder.kernels.pure.files import stat_columns as stat_columns
from snapstore.folder.kernels.pure.git_index import index_names as index_names
from snapstore.folder.kernels.pure.tar import tar_blocks as tar_blocks
from snapstore.folder.kernels.pure.tar import tar_groups as tar_groups
