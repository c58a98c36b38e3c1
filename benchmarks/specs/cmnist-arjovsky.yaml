# Dense IRM on ColoredMNIST, set up as by Arjovsky et al. (2019), who report 66.9%: ten minutes on two cores.
data: {name: colored_mnist, train_size: 50000}
model: {name: mlp, width: 390}
train: {schedule: early_freeze, steps: 501, lr: 4.9e-4, l2: 1.1e-3, penalty_weight: 91257, warmup_steps: 190, select_from: 0}
methods: [irm]
seeds: [21, 22, 23]
rule: last
