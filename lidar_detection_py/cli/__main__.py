from lidar_detection_py.cli import main

raise SystemExit(main())
