app_name: lrexp
header: ""
footer: ""
template: |
  Run your own program with another peak or schedule, or search for the best. The first job is the program as it is.

    lrexp run schedule=wsd lr=1e-3 -- python train.py
    lrexp run -m schedule=own,cosine,wsd lr=auto -- python train.py --seed {seed} --out {dir}
    lrexp run -m +decay=0,0.1 lr=auto -- python train.py --weight-decay {decay}

  {dir} is an empty folder for each job. With {lr}, the program sets its own rate, and need not be PyTorch.

  == Options (group=option) ==

  ${lrexp_options:schedule}

  == Keys (key=value) ==

  ${lrexp_keys:}

  == The schedule's keys ==

  ${lrexp_keys:schedule}

  == This config ==

  $CONFIG
  -m sweeps over values with commas. --config-dir DIR adds your own options. --hydra-help lists other flags.
