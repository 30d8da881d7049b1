function [U, S, V, kind] = steady_svd(A, option)
%STEADY_SVD The SVD under version 2 of steadysvd's convention, for MATLAB and Octave.
%   [U, S, V] = STEADY_SVD(A) returns the thin factors of a real or complex matrix, with
%   A = U * S * V'. [U, S, V] = STEADY_SVD(A, 'full') returns square U and V.
%
%   [U, S, V, KIND] = STEADY_SVD(...) also returns the kind of each component: 'data', 'tie',
%   'cluster' or 'null'.
%
%   The step numbers are those of docs/convention.md.

  is_full = nargin > 1;
  if is_full && ~strcmp(option, 'full')
    error('steady_svd:option', 'the second argument must be ''full''');
  end
  if ~ismatrix(A) || isempty(A) || ~all(isfinite(A(:)))
    error('steady_svd:input', 'A must be a finite, non-empty matrix');
  end
  is_single = isa(A, 'single');
  is_wide = size(A, 1) < size(A, 2);
  A = full(double(A));
  if is_wide
    A = A';
  end
  [m, n] = size(A);

  tau = 3e-13;
  rtol = tau * min(sqrt(n), 3);
  noise = min(eps * max(m, 16), rtol);

  [U, S, V] = svd(A, 'econ');
  t = diag(S);
  largest_value = t(1) + (t(1) == 0);
  t = t / largest_value;
  A = A / largest_value;
  c = compute_column_norms(A);
  r = compute_column_norms(A');
  input_noise = is_single * 2 * 2^-23 * (max(c) + max(r));

  % Step 1: refine.
  if any(compute_scales(U, t, V, c, r) < 0.1)
    [U, t, V] = refine_factors(A, t, V);
  end
  scales = compute_scales(U, t, V, c, r);

  % Step 2: rank.
  rank_of_A = sum(cumprod(t > max(noise, input_noise) * scales));
  t(rank_of_A + 1:n + 1) = 0;  % gaps are measured with one more 0
  kind = repmat({'null'}, n, 1);

  first = 1;
  while first <= rank_of_A
    % Step 3: groups.
    scale = scales(first);
    tolerance = min(max(1e-3 * t(first), noise * scale), max(rtol, input_noise) * scale);
    last = first - 1 + sum(t(first) - t(first:rank_of_A) <= tolerance);
    group = first:last;
    gap = t(last) - t(last + 1);
    if first > 1
      gap = min(gap, t(first - 1) - t(first));
    end
    if first == last
      % Step 4: a group of one.
      [g, group_kind] = select_score(U(:, first), V(:, first), min(gap / scale, 1), tau);
      rotation = abs(g) / g;
    else
      % Step 5: a cluster.
      group_kind = 'cluster';
      rotation = V(:, group)' * compute_cluster_basis(V(:, group));
    end
    U(:, group) = U(:, group) * rotation;
    V(:, group) = V(:, group) * rotation;
    kind(group) = {group_kind};
    first = last + 1;
  end

  % Step 6: null components, and the extra columns of the full factors.
  column_count = n + is_full * (m - n);
  U = U(:, 1:rank_of_A);
  V = V(:, 1:rank_of_A);
  U = [U, compute_complement_basis(U, column_count - rank_of_A)];
  V = [V, compute_complement_basis(V, n - rank_of_A)];
  S = [diag(t(1:n) * largest_value); zeros(column_count - n, n)];

  if is_wide
    [U, S, V] = deal(V, S', U);
  end
  if is_single
    [U, S, V] = deal(single(U), single(S), single(V));
  end
end

function norms = compute_column_norms(X)
  norms = sqrt(sum(abs(X) .^ 2, 1))';
end

function sizes = compute_sizes(norms, X)
  sizes = compute_column_norms(norms .* X);
  if any(norms)
    sizes = max(sizes, min(norms(norms > 0)));
  end
end

function scales = compute_scales(U, t, V, c, r)
  sizes = min(compute_sizes(c, V), sqrt(numel(r) / numel(c)) * compute_sizes(r, U));
  scales = min(max(max(100 * sizes, 1000 * t), 1e-12), 1);
end

function [U, t, V] = refine_factors(A, t, V)
% Solve the values under 1e-3 of the largest again, and repeat among them.
  [U, R] = qr(A * V, 0);
  phases = sign(diag(R)) + (diag(R) == 0);
  U = U .* phases.';
  R = conj(phases) .* R;
  tail = find(t < 1e-3 * t(1));
  if ~isempty(tail)
    block = R(tail, tail);
    [~, block_S, block_V] = svd(block);
    [block_U, t(tail), block_V] = refine_factors(block, diag(block_S), block_V);
    U(:, tail) = U(:, tail) * block_U;
    V(:, tail) = V(:, tail) * block_V;
  end
end

function [g, kind] = select_score(u, v, gap, tau)
  v_score = sum(v .* abs(v));
  g = sum(u .* abs(u)) + v_score;
  kind = 'data';
  if abs(g) * gap <= tau
    g = v_score;
    kind = 'tie';
  end
  if abs(g) * gap <= tau
    g = v(find_pivot(abs(v) .^ 2));
  end
end

function pivot = find_pivot(weights)
  pivot = find(weights >= pi / 4 * max(weights), 1);
end

function [Q, pivots] = compute_pivoted_basis(X, count, is_complement)
% Return the first count vectors of the pivoted basis of P = X * X', or of P = I - X * X'.
% Only the diagonal and single columns of P are formed, so that X may be long.
  Q = zeros(size(X, 1), count);
  pivots = zeros(1, count);
  weights = sum(abs(X) .^ 2, 2);
  if is_complement
    weights = 1 - weights;
  end
  for i = 1:count
    j = find_pivot(weights);
    column = X * X(j, :)';
    if is_complement
      column = -column;
      column(j) = column(j) + 1;
    end
    column = column - Q * Q(j, :)';
    Q(:, i) = column / norm(column);
    pivots(i) = j;
    weights = weights - abs(Q(:, i)) .^ 2;
  end
end

function Q = compute_cluster_basis(X)
  count = size(X, 2);
  if count <= 128
    Q = compute_pivoted_basis(X, count, false);
  else
    [Q, ~] = qr(X);
    Q = compute_complement_basis(Q(:, count + 1:end), count);
  end
end

function Q = compute_complement_basis(X, count)
% Return the first count vectors of the basis of the complement of the columns of X.
  [row_count, rank_of_X] = size(X);
  if row_count - rank_of_X <= max(rank_of_X, 32) || count <= 32
    Q = compute_pivoted_basis(X, count, true);
    return
  end
  Q = compute_pivoted_basis(X, 32, true);
  [W, pivots] = compute_pivoted_basis([X, Q], rank_of_X + 32, false);
  W(pivots, :) = W(pivots, :) + eye(numel(pivots));
  indices = setdiff(1:row_count, pivots);
  indices = indices(1:count - 32);
  columns = -W * (W(pivots, :)' \ W(indices, :)');
  columns(indices, :) = columns(indices, :) + eye(count - 32);
  Q = [Q, columns];
end
