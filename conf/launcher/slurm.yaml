name: slurm
# submitit's parameters for sbatch. Add any other with a plus, as in +launcher.slurm.exclude=node7.
slurm:
  time: 240 # minutes; a run that needs more saves a checkpoint and is requeued
  partition: null
  account: null
  qos: null
  constraint: null
  gres: null
  gpus_per_node: null
  cpus_per_task: null
  mem: null
