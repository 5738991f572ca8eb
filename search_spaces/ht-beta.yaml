about: β in HT's harmony measure, on the paper's grid.
method: ht
detector: fcos
ht.beta: [0, 0.25, 0.5, 0.75, 1]
