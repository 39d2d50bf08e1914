_target_: src.data.PointsDataModule
batch_size: 16
