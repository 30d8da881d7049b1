% Run steady_svd on every input of the conformance kit, in one Octave process:
%
%   steadysvd conformance run --batch --format mat -- octave --quiet examples/run_conformance.m

addpath(fileparts(mfilename('fullpath')));
paths = argv();
[input_directory, output_directory] = paths{end - 1:end};
for file = dir(fullfile(input_directory, '*.mat'))'
  load(fullfile(input_directory, file.name), 'A');
  [U, S, V] = steady_svd(A);
  [~, name] = fileparts(file.name);
  save('-v7', fullfile(output_directory, name, 'result.mat'), 'U', 'S', 'V');
end
