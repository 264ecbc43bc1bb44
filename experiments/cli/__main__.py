from rllib_envs.experiments.cli import main

main()
