localizer_node:
  ros__parameters:
    accumulate_scans: 1
    autoware_params: ''
    base_frame: lidar
    body_box: false
    deskew: true
    device: cpu
    epsilon: 0.002
    gpu: 0
    initial_pose: [0.0, 0.0, 0.0]
    input_timeout: 2.0
    map: map.npy
    map_frame: map
    map_radius: 150.0
    max_iterations: 150
    max_points: 4096
    max_range: 100.0
    max_speed: 40.0
    min_range: 1.0
    min_score: 0.4
    min_variances: false
    odom_frame: odom
    pose_file: ''
    resolution: 1.0
    search_radius: 100.0
    start_active: true
    tf_mode: map_base
    transform_tolerance: 1.0
