"""Mean and quantile meta-models of a simulator's runs, one set per region.

There are two. `additive` is the meta-model paper's, and is only published. `pools` passes soil, management
and weather through first-order carbon pools, and makes every projection. The files, in an order for reading:

- The runs as arrays: `runs`, `cube`, `late` and `weather`.
- What a fitted `pools` model is, and predicts: `model`, with its parts `terms`, `sites`, `start`, `layer`,
  `effects`, `factors` and `climates`, and its errors `bands`, `spread` and `interpolation`.
- Fitting, which `region` leads: `additive`, `pools`, `futures` and `built_in`; then `calibration`,
  `validation` and `checks`; then `fits`, `publish`, `describe` and `store`, which fill the `tables`.
- Measured soil carbon: `measurements`, `pooling`, `measured_alone` and `measured_responses`.
- What others ask of a model: `responses`, `harvest`, `paths`, `projections` and `fields`.
"""
