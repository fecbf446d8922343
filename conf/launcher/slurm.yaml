name: slurm
