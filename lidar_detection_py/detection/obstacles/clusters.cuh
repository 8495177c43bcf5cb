// From the points above the ground to clusters of columns. The twin of cpu_clusters.py.
// Here every cell of the grid has its column, so a column's index is its cell.
#include "detection/obstacles/ground.cuh"

__device__ inline int layer_of(float height, const Scene& scene) {
  return (height + scene.layer_shift) * (1 / LAYER);
}

// Adds the points above the ground to their columns. The cell of every other point becomes NONE.
__device__ void fill_columns(const Job& job) {
  FOR_EACH(i, job.points.rows) {
    const int cell = job.cells[i];
    if (cell == NONE) continue;
    const float4 p = job.levelled[i];
    const Patch& patch = job.patches[patch_of(cell)];
    const float height = p.z - patch.ground - patch.slope * length_of(p.x - patch.x, p.y - patch.y);
    if (height <= job.scene.min_height || height >= TALLEST) {
      job.cells[i] = NONE;
      continue;
    }
    job.levelled[i].w = height;
    Column& column = job.columns[cell];
    atomicAdd((u64*)&column.sum_x, (i64)(p.x * MILLIMETRES));
    atomicAdd((u64*)&column.sum_y, (i64)(p.y * MILLIMETRES));
    atomicOr(&column.layers, 1u << layer_of(height, job.scene));
    if (atomicAdd(&column.points, 1) == 0)
      job.used_columns[atomicAdd(&job.counts->columns, 1)] = cell;
  }
}

// Returns the last layer below the clearance, or above it with no gap between; or NONE.
__device__ int top_layer(const Column& column, const Scene& scene) {
  const float gap = (GAP + GAP_PER_METRE * length_of(column.x, column.y)) / LAYER;
  int top = NONE;
  for (int layer = 0; layer < LAYERS; ++layer) {
    const bool is_joined = layer < scene.overhead_layer || (top != NONE && layer - top <= gap);
    if (is_joined && column.layers >> layer & 1) top = layer;
  }
  return top;
}

// Returns the range up to which a column hides the ground from a sensor so far above that.
__device__ inline float shadow_of(const Column& column, float eye) {
  const float fall = eye - (column.top_layer * LAYER + SHADOW_HEIGHT);
  return fall > 0 ? length_of(column.x, column.y) * eye / fall : REACH;
}

__device__ bool is_known(const Table& known, float x, float y) {
  bool is_inside = false;
  for (int k = 0; k < known.rows; ++k) {
    float sin, cos;
    __sincosf(known(k, 6), &sin, &cos);
    const float dx = x - (float)known(k, 0), dy = y - (float)known(k, 1);
    is_inside |= fabsf(dx * cos + dy * sin) <= (float)known(k, 3) / 2 + KNOWN_MARGIN &&
                 fabsf(dy * cos - dx * sin) <= (float)known(k, 4) / 2 + KNOWN_MARGIN;
  }
  return is_inside;
}

// Finds how high each column's obstacle is, and makes it a cluster unless it is known.
__device__ void judge_columns(const Job& job) {
  FOR_EACH(k, job.counts->columns) {
    const int cell = job.used_columns[k];
    Column column = job.columns[cell];
    column.x = column.sum_x / (column.points * MILLIMETRES);
    column.y = column.sum_y / (column.points * MILLIMETRES);
    column.top_layer = top_layer(column, job.scene);
    const float ground = job.patches[patch_of(cell)].ground;
    column.shadow = shadow_of(column, sensor_height(job.scene) - ground);
    const float z = ground + column.top_layer * LAYER / 2;
    const float x = transformed(job.scene.T_target_level[0], column.x, column.y, z);
    const float y = transformed(job.scene.T_target_level[1], column.x, column.y, z);
    column.parent = column.top_layer == NONE || is_known(job.known, x, y) ? NONE : cell;
    column.box = NONE;
    job.columns[cell] = column;
  }
}

// Other threads may shorten the same path meanwhile, but each parent is always an ancestor.
__device__ int root_of(volatile Column* columns, int index) {
  int parent = columns[index].parent;
  while (parent != index) {
    const int grandparent = columns[parent].parent;
    if (grandparent != parent) columns[index].parent = grandparent;
    index = parent;
    parent = grandparent;
  }
  return index;
}

__device__ void unite(Column* columns, int first, int second) {
  while (true) {
    first = root_of(columns, first);
    second = root_of(columns, second);
    if (first == second) return;
    const int later = max(first, second);
    if (atomicCAS(&columns[later].parent, later, min(first, second)) == later) return;
  }
}

// Tells whether two columns lie within an ellipse that is longer along the line of sight.
__device__ bool are_linked(const Column& column, const Column& other) {
  const float x = column.x, y = column.y;
  const float dx = other.x - column.x, dy = other.y - column.y;
  const float range = length_of(x, y);
  const float along = (dx * x + dy * y) / (LINK_ALONG + LINK_ALONG_PER_METRE * range);
  const float across = (dy * x - dx * y) / (LINK_ACROSS + LINK_ACROSS_PER_METRE * range);
  return along * along + across * across <= range * range;
}

// Joins near columns into clusters, by union-find. A thread takes a column and a later neighbour.
__device__ void link_columns(const Job& job) {
  constexpr int side = 2 * LINK_WINDOW + 1, later = side * side / 2;
  FOR_EACH(pair, job.counts->columns * later) {
    const int cell = job.used_columns[pair / later];
    const int k = later + 1 + pair % later;
    const int next = cell + (k / side - LINK_WINDOW) * COLUMN_SIDE + k % side - LINK_WINDOW;
    const Column &column = job.columns[cell], &other = job.columns[next];
    if (other.points && other.parent != NONE && column.parent != NONE && are_linked(column, other))
      unite(job.columns, cell, next);
  }
}

// Sorts the columns into the members by cluster, and makes each cluster a piece of round 0.
__device__ void list_clusters(const Job& job) {
  const int used = job.counts->columns;
  FOR_EACH(k, used) {
    const int cell = job.used_columns[k];
    if (job.columns[cell].parent != NONE)
      atomicAdd(&job.columns[root_of(job.columns, cell)].members, 1);
  }
  sync_grid(job.gate);
  FOR_EACH(k, used) {
    Column& root = job.columns[job.used_columns[k]];
    if (!root.members) continue;
    root.start = atomicAdd(&job.counts->members, root.members);
    job.pieces[atomicAdd(&job.counts->pieces[0], 1)] = {root.start, root.start + root.members};
  }
  sync_grid(job.gate);
  FOR_EACH(k, used) {
    const int cell = job.used_columns[k];
    const Column& column = job.columns[cell];
    if (column.parent == NONE) continue;
    const int place = atomicAdd(&job.columns[root_of(job.columns, cell)].start, 1);
    job.members[place] = {column.x, column.y, column.shadow, cell, column.points};
  }
}
