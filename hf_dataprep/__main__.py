from hf_dataprep.cli import main

main()
