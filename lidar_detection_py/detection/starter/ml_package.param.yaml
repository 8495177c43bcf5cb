# A small CenterPoint, trained on this package's simulator alone by tools/train_starter.py.
/**:
  ros__parameters:
    encoder_onnx_path: pts_voxel_encoder.onnx
    head_onnx_path: pts_backbone_neck_head.onnx
    level_ground: true
    densification_params:
      num_past_frames: 0
    post_process_params:
      score_threshold: 0.4
      # People who walk side by side are under half a metre apart, and their boxes overlap.
      circle_nms_dist_threshold: 0.35
      iou_nms_threshold: 0.25
    model_params:
      class_names: [CAR, TRUCK, BUS, BICYCLE, PEDESTRIAN]
      point_feature_size: 4
      max_voxel_size: 40000
      point_cloud_range: [-51.2, -51.2, -4.0, 51.2, 51.2, 4.0]
      voxel_size: [0.32, 0.32, 8.0]
      downsample_factor: 2
      encoder_in_feature_size: 9
      has_variance: false
      has_twist: false
      yaw_norm_thresholds: [0.0, 0.0, 0.0, 0.0, 0.0]
