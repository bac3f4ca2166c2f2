---@meta shears
---@diagnostic disable: duplicate-doc-field
-- Written by `./build.sh reference`. Change the annotations in lua/shears, and not this file.

---These options can also be passed by position, in this order.
---@class sh.ActivationOptions
---@field aggregate_fn? (fun(total: sh.Tensor, input: sh.Tensor): sh.Tensor) adds an input to the total
---@field reduce_fn? (fun(total: sh.Tensor): sh.Tensor) reduces the batch dimension
---@field mask_fn? (fun(reduced: sh.Tensor, options: table): sh.Tensor) returns a mask of 0 and 1
---@field features? (integer|integer[])[] only these positions are masked, each with its own mask
---@field feature_dim? integer the dimension of those positions
---@field [string] any options for `mask_fn`

---Masks the first input of layers by `mask_fn(reduce_fn(total), options)`. Each layer call updates the total to `aggregate_fn(total, input)`.
---@class sh.ActivationSparsifier: sh.Object
---@field get_mask (fun(self: any, name?: string|sh.Module|by_name.sparsifier.ActivationSparsifier.get_mask, layer?: sh.Module|by_name.sparsifier.ActivationSparsifier.get_mask): sh.PerFeature) Returns a float32 copy of a layer's mask, or an array with one for each of its `features`.
---@field load_state_dict (fun(self: any, state_dict: table): any) Replaces the registered layers with those of `state_dict`, looked up by name, and restores their hooks.
---@field register_layer (fun(self: any, layer: sh.Module, aggregate_fn?: function|sh.Module|by_name.sparsifier.ActivationSparsifier.register_layer, reduce_fn?: function|sh.Module|by_name.sparsifier.ActivationSparsifier.register_layer, mask_fn?: function|sh.Module|by_name.sparsifier.ActivationSparsifier.register_layer, features?: any[]|by_name.sparsifier.ActivationSparsifier.register_layer, feature_dim?: integer|by_name.sparsifier.ActivationSparsifier.register_layer): any) Starts aggregating the first input of a layer of the model. Its options override the constructor's.
---@field set_mask (fun(self: any, layer: string|sh.Module, mask: sh.PerFeature): any) Replaces a layer's mask.
---@field squash_mask (fun(self: any, attach_sparsify_hook?: boolean|by_name.sparsifier.ActivationSparsifier.squash_mask): any) Stops aggregation and, unless `attach_sparsify_hook` is false, applies the masks from now on. `squash_mask(attach_sparsify_hook = true)`
---@field state_dict (fun(self: any): {state: table<string, table>, data_groups: table<string, table>, defaults: table<string, any>}) Returns a copy of the masks (as sparse tensors), the layers' options and aggregates, and the defaults.
---@field step (fun(self: any): any) Updates the mask of each layer that received input since the last step, and clears the aggregated data. If one update fails, nothing changes.
---@field unregister_layer (fun(self: any, name: string|sh.Module): any) Removes a layer's hook and state.
---@field update_mask (fun(self: any, name: string, data: sh.PerFeature, config: table<string, any>): any) Sets a mask to `mask_fn(reduce_fn(data), sparse_config)`, feature by feature.
---@field model sh.Module the model that contains the layers
---@field defaults table<string, any> the options of each layer that does not override them
---@field data_groups table<string, table<string, any>> by layer: options, `layer`, `hook`, `hook_state`, `data`
---@field state table<string, {mask: sh.PerFeature?}> by layer

---Masks the first input of layers by `mask_fn(reduce_fn(total), options)`. Each layer call updates the total to `aggregate_fn(total, input)`.
---@class sh.ActivationSparsifier.class: sh.ActivationSparsifier
---@field [string] any
---@overload fun(model: sh.Module, options?: sh.ActivationOptions): sh.ActivationSparsifier

---Adam. Its weight decay is added to the gradient.
---@class sh.Adam: sh.Optimizer

---Adam. Its weight decay is added to the gradient. `Adam(params, lr = 0.001, betas = {0.9, 0.999}, eps = 1e-8, weight_decay = 0, amsgrad = false, maximize = false)`
---@class sh.Adam.class: sh.Adam
---@field [string] any
---@overload fun(params: any[], lr?: number|by_name.optim.Adam, betas?: any[]|by_name.optim.Adam, eps?: number|by_name.optim.Adam, weight_decay?: number|by_name.optim.Adam, amsgrad?: boolean|by_name.optim.Adam, maximize?: boolean|by_name.optim.Adam): sh.Adam
---@overload fun(options: by_name.optim.Adam): sh.Adam

---Adam with decoupled weight decay, which scales the weights directly.
---@class sh.AdamW: sh.Adam

---Adam with decoupled weight decay, which scales the weights directly. `AdamW(params, lr = 0.001, betas = {0.9, 0.999}, eps = 1e-8, weight_decay = 0.01, amsgrad = false, maximize = false)`
---@class sh.AdamW.class: sh.AdamW
---@field [string] any
---@overload fun(params: any[], lr?: number|by_name.optim.AdamW, betas?: any[]|by_name.optim.AdamW, eps?: number|by_name.optim.AdamW, weight_decay?: number|by_name.optim.AdamW, amsgrad?: boolean|by_name.optim.AdamW, maximize?: boolean|by_name.optim.AdamW): sh.AdamW
---@overload fun(options: by_name.optim.AdamW): sh.AdamW

---A fraction of the remaining weights, or a table. An integer of 1 or more is rejected as ambiguous.
---@alias sh.Amount number|sh.AmountTable

---Exactly one of `amount`, `count` and `to`, and any other options of the function.
---@class sh.AmountTable
---@field amount? number a fraction of the remaining weights
---@field count? integer the number of additional weights
---@field to? number the total sparsity to reach

---A pattern returns `units` or `spared`, in a shape that broadcasts to the weight's, or neither.
---@class sh.Arrangement
---@field units? sh.Tensor int64: the 0-based index of each weight's unit; a unit is pruned as a whole
---@field spared? sh.Tensor bool: weights that are kept, even if the sparsity is then not reached

---Varies any one option of a data sparsifier's items.
---@class sh.BaseDataScheduler: sh.Object
---@field get_last_param (fun(self: any): table<string, any>) Returns each item's option after the last step.
---@field get_schedule_param (fun(self: any): table<string, any>) Returns the values for `self.last_epoch` by item name; omitted items are unchanged. A subclass defines it.
---@field data_sparsifier sh.BaseDataSparsifier the same as `sparsifier`
---@field base_param table<string, any> the option of each item at the start
---@field load_state_dict (fun(self: any, state_dict: table<string, any>): any) Resumes from a saved state, and restores the sparsifier's scheduled values.
---@field state_dict (fun(self: any): table<string, any>) Returns a copy of its fields, without the sparsifier and without the functions of a LambdaSL.
---@field step (fun(self: any): any) Advances one epoch, and sets the sparsifier's `enable_mask_update`. Call it after the sparsifier's `step`.
---@field sparsifier sh.Sparsifier whose options it sets
---@field schedule_param string the option that it sets
---@field last_epoch integer the number of steps taken
---@field verbose boolean whether it prints each new value
---@field [string] any

---Varies any one option of a data sparsifier's items. `BaseDataScheduler(data_sparsifier?, schedule_param, last_epoch = -1, verbose = false)`
---@class sh.BaseDataScheduler.class: sh.BaseDataScheduler
---@field [string] any
---@overload fun(data_sparsifier?: any|by_name.sparsifier.BaseDataScheduler, schedule_param: string, last_epoch?: integer|by_name.sparsifier.BaseDataScheduler, verbose?: boolean|by_name.sparsifier.BaseDataScheduler): sh.BaseDataScheduler
---@overload fun(data_sparsifier?: any|by_name.sparsifier.BaseDataScheduler, options: by_name.sparsifier.BaseDataScheduler): sh.BaseDataScheduler

---Masks tensors and embedding tables without a model. A subclass defines `update_mask(name, data, config)`.
---@class sh.BaseDataSparsifier: sh.Object
---@field add_data (fun(self: any, name: string, data?: sh.Tensor|sh.Module|by_name.sparsifier.BaseDataSparsifier.add_data, reuse_mask?: boolean|by_name.sparsifier.BaseDataSparsifier.add_data): sh.Tensor) Adds a tensor, a parameter, an Embedding or an EmbeddingBag, and shares its storage. `options` override the defaults. An existing item of that name is replaced: the new item inherits its options, and its mask unless the option `reuse_mask` is false. `add_data(name, data?, reuse_mask = true)`
---@field get_data (fun(self: any, name: string, return_original?: boolean|by_name.sparsifier.BaseDataSparsifier.get_data): sh.Tensor) Returns the caller's tensor or, if `return_original` is false, its masked values. `get_data(name, return_original = true)`
---@field load_state_dict (fun(self: any, state_dict: table, strict?: boolean|by_name.sparsifier.BaseDataSparsifier.load_state_dict): any) Loads copies of the items in `state_dict`, replacing items of the same name. `strict` removes all others. `load_state_dict(state_dict, strict = true)`
---@field squash_mask (fun(self: any, options?: {names: (string|string[])?, leave_parametrized: boolean?}): any) Writes the sparsified values into the caller's storage, unless `leave_parametrized` is false, and stops masking the items in `names` (default: all). If one item fails, none changes.
---@field state_dict (fun(self: any): {state: table<string, table>, data_groups: table<string, table>, _container: table<string, sh.Tensor>}) Returns a copy of the masks (as sparse tensors in `state`), the options and the values.
---@field data_groups table<string, table<string, any>> the options of each item
---@field get_mask (fun(self: any, name: string): sh.Tensor) Returns a float32 copy of a mask: 1 where a value is kept. Inside `update_mask`, editing it edits the mask.
---@field set_mask (fun(self: any, name: string, mask: sh.Tensor): any) Replaces a mask by one that keeps the values where `mask` is 1.
---@field step (fun(self: any): any) Updates every mask that has not been squashed, unless `enable_mask_update` is false. If one update fails, no mask changes.
---@field update_mask (fun(self: any, ...: any): any) Computes one mask, and passes it to `set_mask` or edits the result of `get_mask`. A subclass defines it.
---@field defaults table<string, any> the options of each tensor that does not override them
---@field state table<string, table> by name: the `mask`, and any subclass data
---@field enable_mask_update boolean while it is false, `step` does nothing
---@field [string] any

---Masks tensors and embedding tables without a model. A subclass defines `update_mask(name, data, config)`.
---@class sh.BaseDataSparsifier.class: sh.BaseDataSparsifier
---@field [string] any
---@overload fun(data_list?: any[]|by_name.sparsifier.BaseDataSparsifier): sh.BaseDataSparsifier

---Varies the `sparsity_level` of a sparsifier's tensors. A subclass defines `get_sl`.
---@class sh.BaseScheduler: sh.Object
---@field get_last_sl (fun(self: any): number[]) Returns the most recently set levels, one per tensor.
---@field get_sl (fun(self: any): number[]) Returns the level of each tensor at `self.last_epoch`. A subclass defines it.
---@field base_sl number[] each tensor's level at the start
---@field load_state_dict (fun(self: any, state_dict: table<string, any>): any) Resumes from a saved state, and restores the sparsifier's scheduled values.
---@field state_dict (fun(self: any): table<string, any>) Returns a copy of its fields, without the sparsifier and without the functions of a LambdaSL.
---@field step (fun(self: any): any) Advances one epoch, and sets the sparsifier's `enable_mask_update`. Call it after the sparsifier's `step`.
---@field sparsifier sh.Sparsifier whose options it sets
---@field schedule_param string the option that it sets
---@field last_epoch integer the number of steps taken
---@field verbose boolean whether it prints each new value
---@field [string] any

---Varies the `sparsity_level` of a sparsifier's tensors. A subclass defines `get_sl`. `BaseScheduler(sparsifier?, last_epoch = -1, verbose = false)`
---@class sh.BaseScheduler.class: sh.BaseScheduler
---@field [string] any
---@overload fun(sparsifier?: any|by_name.sparsifier.BaseScheduler, last_epoch?: integer|by_name.sparsifier.BaseScheduler, verbose?: boolean|by_name.sparsifier.BaseScheduler): sh.BaseScheduler

---Masks a model's weights, selected by name. A subclass defines `update_mask(module, tensor_name, config)`.
---@class sh.BaseSparsifier: sh.Object
---@field load_state_dict (fun(self: any, state_dict: table, strict?: boolean|by_name.sparsifier.BaseSparsifier.load_state_dict): any) Replaces the groups, and sets their masks on the prepared model. Unless `strict`, tensors that the model lacks are skipped. `load_state_dict(state_dict, strict = true)`
---@field prepare (fun(self: any, model: sh.Module, config?: table[]|by_name.sparsifier.BaseSparsifier.prepare): any) Adds a mask to each tensor that `config` names, by default the weight of each Linear layer. An existing mask is kept. Later calls add more tensors of the same model.
---@field squash_mask (fun(self: any, params_to_keep?: any[]|by_name.sparsifier.BaseSparsifier.squash_mask, params_to_keep_per_layer?: table|by_name.sparsifier.BaseSparsifier.squash_mask): any) Writes the zeros into the weights, and removes the masks. The named options are stored in each layer's field `sparse_params`.
---@field state_dict (fun(self: any): {state: table<string, table>, groups: table[]}) Returns a copy of the masks, the subclass's per-tensor state, and the options.
---@field step (fun(self: any): any) Updates every mask, unless `enable_mask_update` is false. If one update fails, no mask changes.
---@field model? sh.Module the prepared model
---@field groups table[] the options of each tensor, with `tensor_fqn`, `module`, `module_fqn` and `tensor_name`
---@field get_mask (fun(self: any, name: string): sh.Tensor) Returns a float32 copy of a mask: 1 where a value is kept. Inside `update_mask`, editing it edits the mask.
---@field set_mask (fun(self: any, name: string, mask: sh.Tensor): any) Replaces a mask by one that keeps the values where `mask` is 1.
---@field update_mask (fun(self: any, ...: any): any) Computes one mask, and passes it to `set_mask` or edits the result of `get_mask`. A subclass defines it.
---@field defaults table<string, any> the options of each tensor that does not override them
---@field state table<string, table> by name: the `mask`, and any subclass data
---@field enable_mask_update boolean while it is false, `step` does nothing
---@field [string] any

---Masks a model's weights, selected by name. A subclass defines `update_mask(module, tensor_name, config)`.
---@class sh.BaseSparsifier.class: sh.BaseSparsifier
---@field [string] any
---@overload fun(defaults?: table|by_name.sparsifier.BaseSparsifier): sh.BaseSparsifier

---The batch dimension of all inputs and outputs, or false for none, or a table from their names to either.
---@alias sh.BatchDims integer|false|table<string, integer|false>

---A tensor's chain: `chain[1]` is the first link, and `chain.original` or `chain.original0` an original. Calling it returns the result of the links, before the mask is applied.
---@class sh.Chain: sh.Object
---@field [integer] sh.Module
---@field [string] any

---@class sh.CompileOptions
---@field example? sh.Example fixes every size but the batch; required, unless an ONNX file declares the shapes
---@field max_batch? integer the maximum batch size; the example's by default
---@field input_names? string[] one per tensor; the ONNX file's, or "input1", "input2" and so on by default
---@field output_names? string[] the same, with "output1"
---@field batch_dims? sh.BatchDims the ONNX file's, or 1 by default; none if all the inputs are vectors
---@field state? table<string, string>|false maps an input's name to the output that feeds it in the next run
---@field precision? sh.Precision of the layers with weights; the model's own by default
---@field dump (fun(pass: string, listing: string)?) receives the instructions after lowering and after each pass

---Scales the learning rate by `factor` for the first `total_iters` epochs.
---@class sh.ConstantLR: sh.LRScheduler

---Scales the learning rate by `factor` for the first `total_iters` epochs. `ConstantLR(optimizer, factor = 0.33333333, total_iters = 5, last_epoch = -1)`
---@class sh.ConstantLR.class: sh.ConstantLR
---@field [string] any
---@overload fun(optimizer: table, factor?: number|by_name.optim.lr_scheduler.ConstantLR, total_iters?: integer|by_name.optim.lr_scheduler.ConstantLR, last_epoch?: integer|by_name.optim.lr_scheduler.ConstantLR): sh.ConstantLR
---@overload fun(options: by_name.optim.lr_scheduler.ConstantLR): sh.ConstantLR

---Cosine decay from the base learning rate to `eta_min` over `T_max` epochs. The cosine continues after that.
---@class sh.CosineAnnealingLR: sh.LRScheduler

---Cosine decay from the base learning rate to `eta_min` over `T_max` epochs. The cosine continues after that. `CosineAnnealingLR(optimizer, T_max, eta_min = 0, last_epoch = -1)`
---@class sh.CosineAnnealingLR.class: sh.CosineAnnealingLR
---@field [string] any
---@overload fun(optimizer: table, T_max: integer, eta_min?: number|by_name.optim.lr_scheduler.CosineAnnealingLR, last_epoch?: integer|by_name.optim.lr_scheduler.CosineAnnealingLR): sh.CosineAnnealingLR
---@overload fun(options: by_name.optim.lr_scheduler.CosineAnnealingLR): sh.CosineAnnealingLR
---@overload fun(optimizer: table, options: by_name.optim.lr_scheduler.CosineAnnealingLR): sh.CosineAnnealingLR

---Cosine decay with restarts. The first period is `T_0` epochs, and each is `T_mult` times the previous one.
---@class sh.CosineAnnealingWarmRestarts: sh.LRScheduler

---Cosine decay with restarts. The first period is `T_0` epochs, and each is `T_mult` times the previous one. `CosineAnnealingWarmRestarts(optimizer, T_0, T_mult = 1, eta_min = 0, last_epoch = -1)`
---@class sh.CosineAnnealingWarmRestarts.class: sh.CosineAnnealingWarmRestarts
---@field [string] any
---@overload fun(optimizer: table, T_0: integer, T_mult?: integer|by_name.optim.lr_scheduler.CosineAnnealingWarmRestarts, eta_min?: number|by_name.optim.lr_scheduler.CosineAnnealingWarmRestarts, last_epoch?: integer|by_name.optim.lr_scheduler.CosineAnnealingWarmRestarts): sh.CosineAnnealingWarmRestarts
---@overload fun(options: by_name.optim.lr_scheduler.CosineAnnealingWarmRestarts): sh.CosineAnnealingWarmRestarts
---@overload fun(optimizer: table, options: by_name.optim.lr_scheduler.CosineAnnealingWarmRestarts): sh.CosineAnnealingWarmRestarts

---Scores the importance of each weight. The lowest scores are pruned.
---@alias sh.Criterion sh.Score|sh.CriterionTable

---A criterion with callbacks besides `score`. To extend one, copy its fields and wrap its `score`.
---@class sh.CriterionTable
---@field score sh.Score returns the scores
---@field observe? (fun(target: sh.Target)) called at every step, before any update
---@field prepare? (fun(targets: sh.Target[])) called at each update, before `score`, with gradients on
---@field refit? sh.Refit returns new values for the kept weights
---@field inputs? boolean|"pairs" measure the layers' inputs, for `target.input_norm`

---A cubic ramp from `init_sl` at epoch `init_t` to each tensor's level, `delta_t * total_t` epochs later.
---@class sh.CubicSL: sh.BaseScheduler

---A cubic ramp from `init_sl` at epoch `init_t` to each tensor's level, `delta_t * total_t` epochs later. `CubicSL(sparsifier?, init_sl = 0, init_t = 0, delta_t = 10, total_t = 100, initially_zero = false, last_epoch = -1, verbose = false)`
---@class sh.CubicSL.class: sh.CubicSL
---@field [string] any
---@overload fun(sparsifier?: any|by_name.sparsifier.CubicSL, init_sl?: number|table|by_name.sparsifier.CubicSL, init_t?: number|table|by_name.sparsifier.CubicSL, delta_t?: number|table|by_name.sparsifier.CubicSL, total_t?: number|table|by_name.sparsifier.CubicSL, initially_zero?: boolean|table|by_name.sparsifier.CubicSL, last_epoch?: integer|by_name.sparsifier.CubicSL, verbose?: boolean|by_name.sparsifier.CubicSL): sh.CubicSL

---@class sh.CyclicalOptions
---@field cycles? integer the number of ramps; 3 by default
---@field hold? number the fraction of each cycle spent at `to`; 0.2 by default
---@field restart? number later cycles begin at this fraction of `to`; 0.5 by default
---@field to sh.Sparsity the last value
---@field from? number the first value; 0 by default
---@field start? integer the first update; 0 by default
---@field finish? integer the last update; a ramp requires it, here or in the Pruner's options
---@field every? integer steps between updates; 1 by default

---Masks the blocks of lowest norm. It ranks the originals, so a masked value can be unmasked later.
---@class sh.DataNormSparsifier: sh.BaseDataSparsifier
---@field norm "L1"|"L2" the default for items without the option

---Masks the blocks of lowest norm. It ranks the originals, so a masked value can be unmasked later. `DataNormSparsifier(data_list?, sparsity_level = 0.5, sparse_block_shape = {1, 4}, zeros_per_block?, norm = "L1")`
---@class sh.DataNormSparsifier.class: sh.DataNormSparsifier
---@field [string] any
---@overload fun(data_list?: any[]|by_name.sparsifier.DataNormSparsifier, sparsity_level?: number|by_name.sparsifier.DataNormSparsifier, sparse_block_shape?: any[]|by_name.sparsifier.DataNormSparsifier, zeros_per_block?: integer|by_name.sparsifier.DataNormSparsifier, norm?: "L1"|"L2"|by_name.sparsifier.DataNormSparsifier): sh.DataNormSparsifier

---@class sh.DistillOptions
---@field sparsity? number of all default targets together; the output layer stays dense
---@field pattern? string|sh.Pattern as for a Pruner; "unstructured" by default
---@field include? sh.Selectors as for a Pruner
---@field exclude? sh.Selectors as for a Pruner; these tensors are not trained either
---@field prune? sh.PrunerOptions replaces those four options; each sparsity that is a number becomes a ramp
---@field teacher? sh.Module a copy of the model by default; with one, pruning is optional
---@field steps? integer 3,000 by default, and down to 200 for large models; 0 prunes in one shot
---@field lr? number found by short trials by default
---@field noise? number on the inputs, in units of each feature's scale; 0.15 by default
---@field batch_size? integer 256 by default, 32 with state, and down to 8 for large models
---@field window? integer for a model with state, the steps that a gradient flows through; 12 by default, down to 4
---@field metric? sh.MetricOption inferred for each output by default
---@field precision? sh.Precision as for `sh.compile`: the model is trained and measured with that rounding
---@field quiet? boolean suppresses warnings about the data's coverage; false by default
---@field data any a tensor of rows or of episodes, a table of one such per input, or an array of such tables
---@field example? sh.Example required if the data lacks some arguments, as for a Lua model with state
---@field input_names? string[] as for `sh.compile`
---@field output_names? string[] as for `sh.compile`
---@field batch_dims? sh.BatchDims as for `sh.compile`
---@field state? table<string, string>|false as for `sh.compile`; omitted pairs are inferred, unless it is false

---@class sh.DistillResult
---@field error number of the worst output, on held-out data
---@field metrics sh.report.Metric[] the error of each output
---@field stage "one_shot"|"distillation" the one whose result was kept
---@field steps integer the option, or its default
---@field lr? number of the training that was kept
---@field warnings string[] about the data

---@class sh.EvaluateOptions
---@field model any a module or a plan
---@field data sh.Loader|sh.Tensor[] as for `sh.train`
---@field batch_size? integer for an array of tensors; 256 by default
---@field loss? sh.Loss as for `sh.train`

---The result of `sh.evaluate`. It prints as one line.
---@class sh.Evaluation: sh.Object
---@field accuracy? number from 0 to 1; nil unless the targets are class labels
---@field loss number the mean over the examples
---@field count integer the number of examples

---The arguments of `forward`: one tensor, or an array that may contain tables of tensors and plain values.
---@alias sh.Example sh.Tensor|any[]

---Multiplies the learning rate by `gamma` every epoch.
---@class sh.ExponentialLR: sh.LRScheduler

---Multiplies the learning rate by `gamma` every epoch. `ExponentialLR(optimizer, gamma, last_epoch = -1)`
---@class sh.ExponentialLR.class: sh.ExponentialLR
---@field [string] any
---@overload fun(optimizer: table, gamma: number, last_epoch?: integer|by_name.optim.lr_scheduler.ExponentialLR): sh.ExponentialLR
---@overload fun(options: by_name.optim.lr_scheduler.ExponentialLR): sh.ExponentialLR
---@overload fun(optimizer: table, options: by_name.optim.lr_scheduler.ExponentialLR): sh.ExponentialLR

---The base of functions with a custom gradient. A subclass defines `forward(ctx, ...)` and `backward(ctx, ...)`, which returns a gradient or nil per argument, and is called as `Subclass.apply(...)`.
---@class sh.Function: sh.Object
---@field forward (fun(ctx: sh.FunctionContext, ...: any): ...) computes the results, with no gradients recorded
---@field backward (fun(ctx: sh.FunctionContext, ...: sh.Tensor?): ...) gets a gradient per result
---@field apply (fun(...: any): ...) runs `forward`, and records `backward` as its gradient

---The base of functions with a custom gradient. A subclass defines `forward(ctx, ...)` and `backward(ctx, ...)`, which returns a gradient or nil per argument, and is called as `Subclass.apply(...)`.
---@class sh.Function.class: sh.Function
---@field [string] any
---@overload fun(...: any): sh.Function

---The context that a custom function's `forward` passes to its `backward`. Any field may be set on it.
---@class sh.FunctionContext: sh.Object
---@field saved_tensors sh.Tensor[] the arguments of `save_for_backward`
---@field needs_input_grad boolean[] for each argument, whether its gradient is required
---@field save_for_backward (fun(self: any, ...: sh.Tensor): any) Stores tensors as `saved_tensors`. The backward pass raises an error if one has been overwritten.

---A random generator that is independent of the default one. Functions take it as `generator`.
---@class sh.Generator: sh.Object
---@field get_state (fun(self: any): sh.Tensor) Returns a copy of the state.
---@field manual_seed (fun(self: any, seed: integer): sh.Generator) Resets the state from `seed`.
---@field set_state (fun(self: any, state: sh.Tensor): any) Restores a state from `get_state`.

---A random generator that is independent of the default one. Functions take it as `generator`. `Generator(seed = 0)`
---@class sh.Generator.class: sh.Generator
---@field [string] any
---@overload fun(seed?: integer|by_name.Generator): sh.Generator

---The pruning options of a group of targets.
---@class sh.GroupOptions
---@field sparsity? (sh.Sparsity|sh.Schedule|fun(step: integer): sh.Sparsity?) the total fraction to mask
---@field criterion? string|sh.Criterion a name in `Pruner.criteria`, or your own; "magnitude" by default
---@field pattern? string|sh.Pattern "unstructured" (the default), "2:4", "16x1", "channel", "rows" and so on
---@field multiple? integer the pattern "channel" leaves widths that are multiples of this
---@field scope? string|sh.Scope "layer" (the default), "global", "erk", "row", "gate", or your own
---@field regrow? boolean|sh.Swap with true, masked weights are ranked again at each update
---@field include? sh.Selectors the targets; the default targets if omitted
---@field exclude? sh.Selectors the targets to skip
---@field start? integer the first update; 0 by default
---@field finish? integer the last update; a ramp requires it, here or in the Pruner's options
---@field every? integer steps between updates; 1 by default

---A registered hook. In a `<close>` variable, it is removed when the block exits.
---@class sh.HookHandle: sh.Object
---@field remove (fun(self: any): any) Removes the hook from its module. A second call has no effect.

---The base class of schedulers. A subclass defines `get_lr`, and calls `LRScheduler.init(self, optimizer)` at the end of its `init`.
---@class sh.LRScheduler: sh.Object
---@field get_last_lr (fun(self: any): number[]) Returns the most recently set learning rate of each group.
---@field get_lr (fun(self: any, is_initial?: boolean): number[]) Returns the learning rate of each group at `self.last_epoch`. A subclass defines it.
---@field load_state_dict (fun(self: any, state_dict: table): any) Restores the scheduler's state. The current learning rates are in the optimizer's state dict, not this one.
---@field state_dict (fun(self: any): table) Returns a copy of the scheduler's fields, without the optimizer and without functions.
---@field step (fun(self: any): any) Advances the learning rates by one epoch. Call it after `optimizer:step()`.
---@field optimizer sh.Optimizer the scheduled optimizer
---@field last_epoch integer the number of steps taken
---@field base_lrs number[] each group's learning rate before scheduling
---@field [string] any the arguments of a subclass

---The base class of schedulers. A subclass defines `get_lr`, and calls `LRScheduler.init(self, optimizer)` at the end of its `init`.
---@class sh.LRScheduler.class: sh.LRScheduler
---@field [string] any
---@overload fun(optimizer: sh.Optimizer, last_epoch?: integer): sh.LRScheduler

---Sets the learning rate to its base value times `lr_lambda(epoch)`.
---@class sh.LambdaLR: sh.LRScheduler

---Sets the learning rate to its base value times `lr_lambda(epoch)`. `LambdaLR(optimizer, lr_lambda, last_epoch = -1)`
---@class sh.LambdaLR.class: sh.LambdaLR
---@field [string] any
---@overload fun(optimizer: table, lr_lambda: function|sh.Module|any[], last_epoch?: integer|by_name.optim.lr_scheduler.LambdaLR): sh.LambdaLR
---@overload fun(options: by_name.optim.lr_scheduler.LambdaLR): sh.LambdaLR
---@overload fun(optimizer: table, options: by_name.optim.lr_scheduler.LambdaLR): sh.LambdaLR

---Sets each tensor's level to its initial level times a function of the epoch, which counts from 0.
---@class sh.LambdaSL: sh.BaseScheduler

---Sets each tensor's level to its initial level times a function of the epoch, which counts from 0. `LambdaSL(sparsifier?, sl_lambda, last_epoch = -1, verbose = false)`
---@class sh.LambdaSL.class: sh.LambdaSL
---@field [string] any
---@overload fun(sparsifier?: any|by_name.sparsifier.LambdaSL, sl_lambda: function|sh.Module|any[], last_epoch?: integer|by_name.sparsifier.LambdaSL, verbose?: boolean|by_name.sparsifier.LambdaSL): sh.LambdaSL
---@overload fun(sparsifier?: any|by_name.sparsifier.LambdaSL, options: by_name.sparsifier.LambdaSL): sh.LambdaSL

---Scales the learning rate by a factor that changes linearly from `start_factor` to `end_factor` over `total_iters` epochs.
---@class sh.LinearLR: sh.LRScheduler

---Scales the learning rate by a factor that changes linearly from `start_factor` to `end_factor` over `total_iters` epochs. `LinearLR(optimizer, start_factor = 0.33333333, end_factor = 1, total_iters = 5, last_epoch = -1)`
---@class sh.LinearLR.class: sh.LinearLR
---@field [string] any
---@overload fun(optimizer: table, start_factor?: number|by_name.optim.lr_scheduler.LinearLR, end_factor?: number|by_name.optim.lr_scheduler.LinearLR, total_iters?: integer|by_name.optim.lr_scheduler.LinearLR, last_epoch?: integer|by_name.optim.lr_scheduler.LinearLR): sh.LinearLR
---@overload fun(options: by_name.optim.lr_scheduler.LinearLR): sh.LinearLR

---A function that computes a weight, or a module with such a `forward` and an optional `right_inverse`.
---@alias sh.Link sh.Module|(fun(original: sh.Tensor): sh.Tensor)

---@class sh.LoadOptions
---@field metadata? boolean also return the file's metadata, or a CSV file's column names; false by default
---@field code? boolean false rejects a checkpoint that contains Lua source; true by default
---@field module? boolean return a module with its forward, also for TorchScript, .pt2 and Stable-Baselines3; any file without one is an error
---@field outputs? string[] ONNX: keep only these values, which may be intermediate, and their dependencies
---@field dtype? "float32"|"float64"|"int64" CSV: the type; by default float32, or float64 for large values
---@field columns? (string|integer)[] CSV: the columns to keep, by name or position; all by default
---@field header? boolean CSV: whether the first row names the columns; detected by default
---@field skip? integer CSV: the number of leading lines to skip; 0 by default
---@field separator? string CSV: a comma, semicolon, tab, bar, colon or space; detected by default
---@field decimal? string CSV: the decimal mark, "." or ","; detected by default

---Splits tensors into batches along their first dimension.
---@class sh.Loader: sh.Object
---@field batches (fun(self: any): sh.Pass) Starts a pass: `for x, y in loader:batches() do`.
---@field tensors sh.Tensor[] with the same first size
---@field batch_size integer rows in each batch
---@field shuffle boolean each pass has a new random order
---@field drop_last boolean an incomplete last batch is skipped
---@field generator any used for shuffling instead of the global generator
---@operator len: integer

---Splits tensors into batches along their first dimension. `Loader(tensors, batch_size = 1, shuffle = false, drop_last = false, generator?)`
---@class sh.Loader.class: sh.Loader
---@field [string] any
---@overload fun(tensors: sh.Tensor|any[], batch_size?: integer|by_name.data.Loader, shuffle?: boolean|by_name.data.Loader, drop_last?: boolean|by_name.data.Loader, generator?: any|by_name.data.Loader): sh.Loader
---@overload fun(options: by_name.data.Loader): sh.Loader

---A log of a model's inputs, and how they map to its arguments.
---@class sh.LogOptions
---@field data any a tensor of rows or of episodes, a table of one such per input, or an array of such tables
---@field example? sh.Example required if the data lacks some arguments, as for a Lua model with state
---@field input_names? string[] as for `sh.compile`
---@field output_names? string[] as for `sh.compile`
---@field batch_dims? sh.BatchDims as for `sh.compile`
---@field state? table<string, string>|false as for `sh.compile`; omitted pairs are inferred, unless it is false

---Computes a scalar loss from the model's first output and the batch's last tensor.
---@alias sh.Loss sh.Module|(fun(output: sh.Tensor, target: sh.Tensor?): sh.Tensor)

---A metric for every output, or a table from the names of outputs to metrics, with the default at index 1.
---@alias sh.MetricOption "l2"|"kl"|"top1"|"cosine"|table<string|integer, string>

---The base of layers, models and links. A class that extends it sets its members in `init`, and defines `forward`.
---@class sh.Module: sh.Object
---@field add_module (fun(self: any, name: string, module?: sh.Module): any) The same as assigning a module to a field.
---@field apply (fun(self: any, fn: (fun(module: sh.Module))): sh.Module) Calls `fn` on every descendant, children before their parent, and then on this module.
---@field buffers (fun(self: any, recurse?: boolean|by_name.nn.Module.buffers): sh.Tensor[]) The tensors that are part of the state but are not trained, without duplicates. `buffers(recurse = true)`
---@field children (fun(self: any): sh.Module[]) The direct submodules, without duplicates.
---@field eval (fun(self: any): sh.Module) The same as `train(false)`.
---@field extra_repr (fun(self: any): string) The text that is printed between the parentheses.
---@field forward (fun(self: any, ...: any): ...: any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field get_buffer (fun(self: any, target: string): sh.Tensor) Returns the buffer that `named_buffers` lists under the name `target`.
---@field get_parameter (fun(self: any, target: string): sh.Tensor) Returns the parameter that `named_parameters` lists under the name `target`.
---@field get_submodule (fun(self: any, target: string): sh.Module) Returns the module that `named_modules` lists under the name `target`.
---@field is_pure (fun(self: any): boolean) Whether, as a link, its result depends only on its inputs, its own tensors, its fields and its mode.
---@field load_state_dict (fun(self: any, state_dict: table, strict?: boolean|by_name.nn.Module.load_state_dict, prefix?: string|by_name.nn.Module.load_state_dict): {missing_keys: string[], unexpected_keys: string[]}) Loads a state dict, and adds the masks and weight norms that its keys imply. If it does not match the module, nothing changes. With a `prefix`, only the keys that start with it are read. `load_state_dict(state_dict, strict = true, prefix = "")`
---@field modules (fun(self: any): sh.Module[]) This module and all of its descendants, including links.
---@field named_buffers (fun(self: any, prefix?: string|by_name.nn.Module.named_buffers, recurse?: boolean|by_name.nn.Module.named_buffers): (fun(): string?, sh.Tensor)) Iterates over the dotted names and the tensors of `buffers`. `named_buffers(prefix = "", recurse = true)`
---@field named_children (fun(self: any): (fun(): string?, sh.Module)) Iterates over the names and modules of `children`.
---@field named_modules (fun(self: any, prefix?: string|by_name.nn.Module.named_modules): (fun(): string?, sh.Module)) Iterates over the dotted names and the modules of `modules`. `named_modules(prefix = "")`
---@field named_parameters (fun(self: any, prefix?: string|by_name.nn.Module.named_parameters, recurse?: boolean|by_name.nn.Module.named_parameters): (fun(): string?, sh.Tensor)) Iterates over the dotted names and the tensors of `parameters`. `named_parameters(prefix = "", recurse = true)`
---@field parameters (fun(self: any, recurse?: boolean|by_name.nn.Module.parameters): sh.Tensor[]) An array of the tensors that an optimizer updates, in declaration order and without duplicates. Iterate over it with `ipairs`. `parameters(recurse = true)`
---@field prunable_names (fun(self: any): string[]) The keys of this module's own tensors that are pruned by default.
---@field register_buffer (fun(self: any, name: string, tensor?: any|by_name.nn.Module.register_buffer, persistent?: boolean|by_name.nn.Module.register_buffer): any) Registers a tensor that is part of the state, but is not trained. `register_buffer(name, tensor?, persistent = true)`
---@field register_forward_hook (fun(self: any, hook: (fun(module: sh.Module, inputs: any[], ...: any): ...)): sh.HookHandle) Calls `hook(module, inputs, outputs...)` after each call. Results that it returns replace the outputs.
---@field register_forward_pre_hook (fun(self: any, hook: (fun(module: sh.Module, inputs: any[]): any)): sh.HookHandle) Calls `hook(module, inputs)` before each call. A tensor or an array that it returns replaces the inputs.
---@field register_parameter (fun(self: any, name: string, param?: sh.Tensor): any) The same as assigning a parameter to a field.
---@field requires_grad_ (fun(self: any, requires_grad?: boolean|by_name.nn.Module.requires_grad_): sh.Module) Freezes or unfreezes the float32 parameters. `requires_grad_(requires_grad = true)`
---@field state_dict (fun(self: any, options?: {plain: boolean?, prefix: string?}): table<string, sh.Tensor>) A table from names to tensors, which share the module's elements. With `plain`, the effective weights under their plain names.
---@field to (fun(self: any, target: "cpu"|"float32"): sh.Module) With "float32", converts the parameters and buffers that have another float type. "cpu" changes nothing. There are no other devices, and no other type is differentiated.
---@field train (fun(self: any, mode?: boolean|by_name.nn.Module.train): sh.Module) Sets the mode of this module and of its descendants. A class may override it. `train(mode = true)`
---@field zero_grad (fun(self: any, set_to_none?: boolean|by_name.nn.Module.zero_grad): any) Sets the gradients of the parameters to nil, or with `set_to_none = false` fills them with zeros. `zero_grad(set_to_none = true)`
---@field training boolean true until `eval` is called
---@field is_layer? boolean set on a class whose instances stay one node of a graph
---@field pure? boolean the result of `is_pure`, unless the class overrides it
---@field reset_parameters? (fun(self: sh.Module)) reinitializes the weights, in a layer that has any
---@field refresh_sizes? (fun(self: sh.Module)) updates fields such as `in_features` from the weights
---@field weight_layout? (fun(self: sh.Module, key: string): table) a weight's `output_dim` and `gates`, if not 1
---@field parametrizations? table<string, sh.Chain> the chain of each parametrized tensor
---@field [string] any parameters, buffers, children and plain fields
---@field [integer] sh.Module the children by index
---@field weight sh.Tensor the effective weight, if it has one
---@field bias sh.Tensor the effective bias, if it has one
---@operator len: integer

---The base of layers, models and links. A class that extends it sets its members in `init`, and defines `forward`.
---@class sh.Module.class: sh.Module
---@field [string] any
---@overload fun(...: any): sh.Module

---Multiplies the learning rate by `gamma` at each milestone.
---@class sh.MultiStepLR: sh.LRScheduler

---Multiplies the learning rate by `gamma` at each milestone. `MultiStepLR(optimizer, milestones, gamma = 0.1, last_epoch = -1)`
---@class sh.MultiStepLR.class: sh.MultiStepLR
---@field [string] any
---@overload fun(optimizer: table, milestones: any[], gamma?: number|by_name.optim.lr_scheduler.MultiStepLR, last_epoch?: integer|by_name.optim.lr_scheduler.MultiStepLR): sh.MultiStepLR
---@overload fun(options: by_name.optim.lr_scheduler.MultiStepLR): sh.MultiStepLR
---@overload fun(optimizer: table, options: by_name.optim.lr_scheduler.MultiStepLR): sh.MultiStepLR

---Keeps a band of `nearliness` diagonals around the main one, or nothing if that is 0 or less.
---@class sh.NearlyDiagonalSparsifier: sh.BaseSparsifier

---Keeps a band of `nearliness` diagonals around the main one, or nothing if that is 0 or less. `NearlyDiagonalSparsifier(nearliness = 1)`
---@class sh.NearlyDiagonalSparsifier.class: sh.NearlyDiagonalSparsifier
---@field [string] any
---@overload fun(nearliness?: integer|by_name.sparsifier.NearlyDiagonalSparsifier): sh.NearlyDiagonalSparsifier

---The base of all classes. Calling a class creates an instance, and runs its `init` with the arguments.
---@class sh.Object
---@field class table the class of an instance
---@field class_name string the name that was passed to `extend`
---@field super? table the class that this one extends
---@field extend (fun(self: any, name: string): any) Creates a subclass.
---@field is_a (fun(self: any, class: table): boolean) Whether this is an instance of `class`, or of a class that extends it.

---The 1cycle policy: the learning rate increases to `max_lr`, then anneals to far below its initial value. Momentum varies inversely.
---@class sh.OneCycleLR: sh.LRScheduler

---The 1cycle policy: the learning rate increases to `max_lr`, then anneals to far below its initial value. Momentum varies inversely. `OneCycleLR(optimizer, max_lr, total_steps?, epochs?, steps_per_epoch?, pct_start = 0.3, anneal_strategy = "cos", cycle_momentum = true, base_momentum = 0.85, max_momentum = 0.95, div_factor = 25, final_div_factor = 10000, three_phase = false, last_epoch = -1)`
---@class sh.OneCycleLR.class: sh.OneCycleLR
---@field [string] any
---@overload fun(optimizer: table, max_lr: number|any[], total_steps?: integer|by_name.optim.lr_scheduler.OneCycleLR, epochs?: integer|by_name.optim.lr_scheduler.OneCycleLR, steps_per_epoch?: integer|by_name.optim.lr_scheduler.OneCycleLR, pct_start?: number|by_name.optim.lr_scheduler.OneCycleLR, anneal_strategy?: "cos"|"linear"|by_name.optim.lr_scheduler.OneCycleLR, cycle_momentum?: boolean|by_name.optim.lr_scheduler.OneCycleLR, base_momentum?: number|any[]|by_name.optim.lr_scheduler.OneCycleLR, max_momentum?: number|any[]|by_name.optim.lr_scheduler.OneCycleLR, div_factor?: number|by_name.optim.lr_scheduler.OneCycleLR, final_div_factor?: number|by_name.optim.lr_scheduler.OneCycleLR, three_phase?: boolean|by_name.optim.lr_scheduler.OneCycleLR, last_epoch?: integer|by_name.optim.lr_scheduler.OneCycleLR): sh.OneCycleLR
---@overload fun(options: by_name.optim.lr_scheduler.OneCycleLR): sh.OneCycleLR
---@overload fun(optimizer: table, options: by_name.optim.lr_scheduler.OneCycleLR): sh.OneCycleLR

---The base class of optimizers. A subclass defines `update`; masked entries are restored after each call.
---@class sh.Optimizer: sh.Object
---@field add_param_group (fun(self: any, param_group: sh.ParamGroup): any) Adds a parameter group, which may override the default options.
---@field load_state_dict (fun(self: any, state_dict: table): any) Loads a copy of the options and the state. The parameters may have any numbering.
---@field refresh (fun(self: any, model: sh.Module): any) Substitutes the new parameters for those that weight norm or a similar parametrization has replaced in `model`, in the same groups and with empty state. A link's parameters are added to the group of the tensor that it computes, unless they are frozen. No other parameters are added.
---@field state_dict (fun(self: any): {state: table<integer, table>, param_groups: table[]}) Returns a copy of the options and the state, with the parameters numbered from 1.
---@field step (fun(self: any, closure?: (fun(): any)): any) Updates each parameter that has a gradient. If an update is not finite, it raises an error and changes nothing.
---@field try_step (fun(self: any): sh.Tensor[]?) Like `step`, but returns the parameters whose updates are not finite instead of raising an error.
---@field zero_grad (fun(self: any, set_to_none?: boolean|by_name.optim.Optimizer.zero_grad): any) Sets the gradients to nil or, if `set_to_none` is false, fills them with zeros. `zero_grad(set_to_none = true)`
---@field defaults table<string, any> the default options of a group
---@field param_groups sh.ParamGroup[] the parameters, with their options
---@field state table<sh.Tensor, table> each parameter's moments
---@field update? (fun(self: any, parameter: sh.Tensor, group: sh.ParamGroup, state: table)) a subclass's step

---The base class of optimizers. A subclass defines `update`; masked entries are restored after each call.
---@class sh.Optimizer.class: sh.Optimizer
---@field [string] any
---@overload fun(params: sh.Tensor[]|sh.ParamGroup[], defaults?: table<string, any>): sh.Optimizer

---The elements of all sequences, step by step, and within a step from the longest sequence to the shortest.
---@class sh.PackedSequence: sh.Object
---@field data sh.Tensor one row for each element
---@field batch_sizes sh.Tensor the number of sequences at each step
---@field sorted_indices? sh.Tensor the original index of each sorted sequence, from 0
---@field unsorted_indices? sh.Tensor the inverse permutation

---The elements of all sequences, step by step, and within a step from the longest sequence to the shortest.
---@class sh.PackedSequence.class: sh.PackedSequence
---@field [string] any
---@overload fun(data: sh.Tensor, batch_sizes: sh.Tensor, sorted_indices?: sh.Tensor|by_name.nn.utils.rnn.PackedSequence, unsorted_indices?: sh.Tensor|by_name.nn.utils.rnn.PackedSequence): sh.PackedSequence
---@overload fun(options: by_name.nn.utils.rnn.PackedSequence): sh.PackedSequence
---@overload fun(data: sh.Tensor, options: by_name.nn.utils.rnn.PackedSequence): sh.PackedSequence

---Parameters that share their options, which may be changed between steps.
---@class sh.ParamGroup
---@field params sh.Tensor[] leaf tensors
---@field name? string a label that the optimizer ignores
---@field [string] any the optimizer's options, where they differ from its defaults

---An iterator over one epoch of a loader. Each call returns the next batch, or nil at the end.
---@class sh.Pass: sh.Object
---@field loader sh.Loader the source of the data
---@field order sh.Tensor the row indices, in iteration order
---@field position integer the number of batches returned so far

---Groups weights into units, or exempts some from pruning.
---@alias sh.Pattern fun(target: sh.Target, scores: sh.Tensor): sh.Arrangement?

---Data and masks are one tensor or, for a layer with `features`, an array with one per feature.
---@alias sh.PerFeature sh.Tensor|sh.Tensor[]

---A compiled model. Call it as the model was called, without the inputs that are `state`.
---@class sh.Plan: sh.Object
---@field inputs sh.PlanPort[] the arguments of a call, in order
---@field outputs sh.PlanPort[] its results
---@field states sh.PlanPort[] the inputs that persist between calls, per sample
---@field max_batch integer the maximum batch size
---@field size integer the file size in bytes
---@field session_size integer the bytes that a host needs for each session
---@field reset (fun(self: any): any) Resets the state of every sample to zero.
---@field seed (fun(self: any, seed: integer): any) Seeds the generator of the plan's random operators.
---@field explain (fun(self: any): string) Describes the ports, the sizes, and each step with its kernel and the reason for selecting it.
---@field latency (fun(self: any, options?: sh.TimingOptions): number, {best: number, median: number, p99: number, worst: number, runs: integer}) Measures the latency that a C host would see with warm caches. The plan's state is unchanged.
---@field profile (fun(self: any, options?: sh.TimingOptions): sh.PlanStep[]) Measures the time of each step within complete runs.

---An input, an output or a state of a plan.
---@class sh.PlanPort
---@field name string
---@field dtype string the type of its elements
---@field shape integer[] at a batch of 1
---@field batch_dim? integer the batch dimension; nil if all samples share the port

---One step of a plan, with its time.
---@class sh.PlanStep
---@field step string a description of the step
---@field seconds number the median
---@field kernel? string for a layer: the selected kernel, and the reason
---@field products? integer for a layer: its multiplications by nonzero weights, per sample
---@field weight_bytes? integer for a layer: the size of its nonzero weights

---Weights that are ranked together, and their combined sparsity.
---@class sh.Pool
---@field targets sh.Target[] the tensors to rank together
---@field sparsity number the fraction of their weights to mask
---@field rows? [integer, integer] restricts each target to these outputs: {first, count}

---A key is the name of a weight or of a module, where "" is the whole model. The longest key that fits applies.
---@alias sh.Precision sh.PrecisionName|table<string, sh.PrecisionName>

---@alias sh.PrecisionName "float32"|"int8"

---Prunes a model, or a table of tensors, at once or step by step. Construction changes no mask.
---@class sh.Pruner: sh.Object
---@field criteria sh.Pruner.criteria The built-in criteria, for use in custom ones. Each is a function of a target, or a table whose `score` is that function. To extend a table, copy its fields and call its `score` from your own.
---@field finish (fun(self: any): any) Prunes to the final sparsity now, and freezes the masks. A sparsity function without `finish` is evaluated at the current step.
---@field load_state_dict (fun(self: any, state_dict: sh.PrunerState): any) Resumes from a saved state.
---@field patterns sh.Pruner.patterns The built-in patterns, for use in custom ones. `n_of_m` and `blocks` take two more integer arguments.
---@field pending (fun(self: any): string?) Returns a message if a schedule has not finished, and nil otherwise. `sh.train` issues it as a warning.
---@field scopes sh.Pruner.scopes The built-in scopes, for use in custom ones.
---@field state_dict (fun(self: any): sh.PrunerState) Returns a copy of the progress and of the criteria's state. The masks are in the model's state dict.
---@field step (fun(self: any): any) Updates the masks if this step is due. Call it after each optimizer step; the first call is step 0.
---@field targets (fun(self: any): sh.Target[]) Returns the targets in group order.
---@field steps integer the number of completed steps, which is the index of the next
---@field finished boolean whether `finish` has frozen the masks

---Prunes a model, or a table of tensors, at once or step by step. Construction changes no mask.
---@class sh.Pruner.class: sh.Pruner
---@field [string] any
---@overload fun(model: sh.Module|table<string, sh.Tensor>, options: sh.PrunerOptions): sh.Pruner

---The built-in criteria, for use in custom ones. Each is a function of a target, or a table whose `score` is that function. To extend a table, copy its fields and call its `score` from your own.
---@class sh.Pruner.criteria
---@field bn_scale sh.CriterionTable The scale of the weight's output in the following BatchNorm (Liu et al., 2017).
---@field fpgm (fun(target: any): any) The sum of a filter's distances to the nonzero filters, minimal at their median (He et al., 2019).
---@field gradient (fun(target: any): any) The magnitude of the last backward's gradient.
---@field lamp (fun(target: any): any) A weight's square, over the sum of the squares that are no smaller (Lee et al., 2021).
---@field magnitude (fun(target: any): any) The weight's magnitude.
---@field movement sh.CriterionTable A weight's movement away from zero in training, summed over the run (Sanh et al., 2020).
---@field obs sh.CriterionTable The layer's output error that remains after the other weights compensate for removing this one.
---@field random (fun(target: any): any) A uniform random number.
---@field snip (fun(target: any): any) The first-order change of the loss on the last batch (Lee et al., 2019).
---@field synflow sh.CriterionTable A weight's synaptic flow, with absolute weights and an input of ones (Tanaka et al., 2020).
---@field taylor sh.CriterionTable The squares of the first-order changes of the loss, summed since the last update (Molchanov et al., 2019).
---@field wanda sh.CriterionTable Magnitude times the norm of the weight's input (Sun et al., 2024).

---The built-in patterns, for use in custom ones. `n_of_m` and `blocks` take two more integer arguments.
---@class sh.Pruner.patterns
---@field blocks (fun(target: sh.Target, scores: sh.Tensor, height: integer, width: integer): sh.Arrangement) Blocks of `height` outputs by `width` inputs, truncated at the edges and at the end of each gate. In a convolution, a `width` that is a multiple of 4 counts input channels at one kernel position.
---@field columns (fun(target: any): any) All the weights of an input, or of an input channel; in a recurrent layer, gate by gate.
---@field kernels (fun(target: any): any) The weights that connect one input channel to one output. In a matrix these are single weights.
---@field n_of_m (fun(target: sh.Target, scores: sh.Tensor, n: integer, m: integer): sh.Arrangement) Keeps the best `n` of each `m` consecutive inputs of an output. A shorter last group also keeps `n`.
---@field rows (fun(target: any): any) All the weights of an output: a row, or a convolution's filter.
---@field unstructured (fun(): any) Single weights.

---The built-in scopes, for use in custom ones.
---@class sh.Pruner.scopes
---@field erk (fun(targets: any, sparsity: any): any) Erdős-Rényi-Kernel: a tensor keeps weights in proportion to the sum of its dimensions, up to its size.
---@field gate (fun(targets: any, sparsity: any): any) Each gate of a recurrent layer separately, with one sparsity or an array of one per gate.
---@field global (fun(targets: any, sparsity: any): any) All tensors together.
---@field layer (fun(targets: any, sparsity: any): any) Each tensor separately.
---@field row (fun(targets: any, sparsity: any): any) Each output separately.

---The options of a Pruner.
---@class sh.PrunerOptions
---@field groups? sh.GroupOptions[] overrides for some targets; the first matching group applies
---@field example? sh.Tensor|sh.Tensor[] inputs, for criteria and patterns that run the model
---@field state? sh.StatePairs as for `sh.shrink`: the pattern "channel" masks these channels too
---@field approximate? boolean as for `sh.shrink`: the pattern "channel" masks these channels too
---@field sparsity? (sh.Sparsity|sh.Schedule|fun(step: integer): sh.Sparsity?) the total fraction to mask
---@field criterion? string|sh.Criterion a name in `Pruner.criteria`, or your own; "magnitude" by default
---@field pattern? string|sh.Pattern "unstructured" (the default), "2:4", "16x1", "channel", "rows" and so on
---@field multiple? integer the pattern "channel" leaves widths that are multiples of this
---@field scope? string|sh.Scope "layer" (the default), "global", "erk", "row", "gate", or your own
---@field regrow? boolean|sh.Swap with true, masked weights are ranked again at each update
---@field include? sh.Selectors the targets; the default targets if omitted
---@field exclude? sh.Selectors the targets to skip
---@field start? integer the first update; 0 by default
---@field finish? integer the last update; a ramp requires it, here or in the Pruner's options
---@field every? integer steps between updates; 1 by default

---A Pruner's progress, as plain data for `load_state_dict`.
---@class sh.PrunerState

---Its value is (integers - zero_point) * scale. Gradients reach the scale.
---@class sh.QuantizedTensor: sh.TensorSubclass
---@field dense (fun(self: any): sh.Tensor) The float32 values that the integers represent.
---@field dequantize (fun(self: any): sh.Tensor) The float32 values that the integers represent.
---@field int_repr (fun(self: any): sh.Tensor) The integers.
---@field quantize (fun(input: sh.Tensor, scale?: sh.Tensor|number|any[]|by_name.QuantizedTensor.quantize, zero_point?: sh.Tensor|integer|any[]|by_name.QuantizedTensor.quantize, axis?: integer|by_name.QuantizedTensor.quantize, dtype?: "int8"|"uint8"|by_name.QuantizedTensor.quantize): sh.QuantizedTensor) Rounds a float tensor, half to even. Without a scale, int8 covers the input's range symmetrically. `quantize(input, scale?, zero_point = 0, axis?, dtype = "int8")`
---@field tensor_flatten (fun(self: any): string[], integer?) The three inner tensors, and the axis.
---@field tensor_unflatten (fun(inner: table<string, sh.Tensor>, axis?: integer): sh.QuantizedTensor) The inverse of `tensor_flatten`.
---@field integers sh.Tensor int8 or uint8
---@field scale sh.Tensor float32: one number, or one per position along `axis`
---@field zero_point sh.Tensor int64, of the scale's shape
---@field axis? integer

---Its value is (integers - zero_point) * scale. Gradients reach the scale.
---@class sh.QuantizedTensor.class: sh.QuantizedTensor
---@field [string] any
---@overload fun(integers: sh.Tensor, scale: sh.Tensor|number|number[], zero_point?: sh.Tensor|integer|integer[], axis?: integer): sh.QuantizedTensor

---A ramp, along which `p` is `(step - start) / (finish - start)`.
---@class sh.RampOptions
---@field to sh.Sparsity the last value
---@field from? number the first value; 0 by default
---@field start? integer the first update; 0 by default
---@field finish? integer the last update; a ramp requires it, here or in the Pruner's options
---@field every? integer steps between updates; 1 by default

---One option of a recipe: `{name, default, meaning}`, and any of the named fields.
---@class sh.RecipeEntry
---@field [1] string its name; `batch_size` is given as `--batch-size`
---@field [2] any its default, which also gives its type: a number, string, boolean, or array of one of them
---@field [3]? string what it means, for `--help`
---@field type? "string"|"integer"|"float"|"boolean" for an option with no default; "string" by default
---@field choices? any[] the only values that it may take
---@field short? string a letter that also names it, as in `-o`
---@field placeholder? string the name of its value in `--help`, as in "FILE"
---@field positional? boolean it is given without its flag, and must be unless it has a default
---@field repeats? boolean it may be given several times, and its values make an array

---Multiplies the learning rate by `factor` when a metric has not improved for more than `patience` epochs.
---@class sh.ReduceLROnPlateau: sh.LRScheduler
---@field step (fun(self: any, metric: number|sh.Tensor): any) Records the metric of an epoch, and reduces the learning rates if it has reached a plateau.

---Multiplies the learning rate by `factor` when a metric has not improved for more than `patience` epochs. `ReduceLROnPlateau(optimizer, mode = "min", factor = 0.1, patience = 10, threshold = 0.0001, threshold_mode = "rel", cooldown = 0, min_lr = 0, eps = 1e-8)`
---@class sh.ReduceLROnPlateau.class: sh.ReduceLROnPlateau
---@field [string] any
---@overload fun(optimizer: table, mode?: "min"|"max"|by_name.optim.lr_scheduler.ReduceLROnPlateau, factor?: number|by_name.optim.lr_scheduler.ReduceLROnPlateau, patience?: integer|by_name.optim.lr_scheduler.ReduceLROnPlateau, threshold?: number|by_name.optim.lr_scheduler.ReduceLROnPlateau, threshold_mode?: "rel"|"abs"|by_name.optim.lr_scheduler.ReduceLROnPlateau, cooldown?: integer|by_name.optim.lr_scheduler.ReduceLROnPlateau, min_lr?: number|any[]|by_name.optim.lr_scheduler.ReduceLROnPlateau, eps?: number|by_name.optim.lr_scheduler.ReduceLROnPlateau): sh.ReduceLROnPlateau
---@overload fun(options: by_name.optim.lr_scheduler.ReduceLROnPlateau): sh.ReduceLROnPlateau

---Receives the planned bool mask. Returns new values in the weight's shape, and optionally another mask.
---@alias sh.Refit fun(target: sh.Target, mask: sh.Tensor, pattern: any): sh.Tensor, sh.Tensor?

---The effect of pruning. It prints as text, and a field that was not measured is nil.
---@class sh.Report: sh.Object
---@field weights sh.report.Change the non-zero values of the default targets
---@field bytes? sh.report.Change of the plans
---@field latency? sh.report.Change of the plans, in seconds for one row
---@field speedup? number the ratio of the latencies
---@field layers sh.report.Layer[] one for each default target
---@field error? sh.report.OutputError given a baseline and data, or in a search on random inputs
---@field candidates sh.report.Candidate[] those of a search, in the order of evaluation
---@field notes? string[] of a search: the state that it inferred, and the tensors that it left unchanged
---@field unchanged? {name: string, reason: string}[] of a search on a file of tensors: those that are not weights
---@field warnings string[] including those about the data's coverage
---@field closed_loop string "not tested in closed loop", or else the outcome of a search's check
---@field goal? sh.report.Goal of a search
---@field input? {path: string, bytes: integer} the base name of the file that a search read
---@field output? {path: string, bytes: integer} the one that it wrote
---@field check? {command: string, passed: boolean} the name of its check's program, and the outcome
---@field html (fun(self: any): string) The report as one web page with no script, with an image of each mask.
---@field json (fun(self: any): string) The report's fields as JSON.

---@class sh.ReportOptions
---@field baseline? sh.Module|table the model before pruning
---@field data? any inputs to measure the error on, all of them; as for `sh.distill`, but optional
---@field metric? sh.MetricOption as for `sh.distill`
---@field example? sh.Example required if the data lacks some arguments, as for a Lua model with state
---@field input_names? string[] as for `sh.compile`
---@field output_names? string[] as for `sh.compile`
---@field batch_dims? sh.BatchDims as for `sh.compile`
---@field state? table<string, string>|false as for `sh.compile`; omitted pairs are inferred, unless it is false

---Stochastic gradient descent, with or without momentum.
---@class sh.SGD: sh.Optimizer

---Stochastic gradient descent, with or without momentum. `SGD(params, lr = 0.001, momentum = 0, dampening = 0, weight_decay = 0, nesterov = false, maximize = false)`
---@class sh.SGD.class: sh.SGD
---@field [string] any
---@overload fun(params: any[], lr?: number|by_name.optim.SGD, momentum?: number|by_name.optim.SGD, dampening?: number|by_name.optim.SGD, weight_decay?: number|by_name.optim.SGD, nesterov?: boolean|by_name.optim.SGD, maximize?: boolean|by_name.optim.SGD): sh.SGD
---@overload fun(options: by_name.optim.SGD): sh.SGD

---@class sh.SaveOptions
---@field metadata? table<string, string> checkpoint, safetensors and ONNX: strings to store in the file
---@field example? sh.Tensor|sh.Tensor[] ONNX: the arguments of `forward`; required, unless the model came from ONNX
---@field input_names? string[] ONNX: one per tensor; the imported file's, or "input1" and so on, by default
---@field output_names? string[] ONNX: like `input_names`, for the outputs
---@field batch_dims? integer|false|table<string, integer|false> ONNX: the dynamic dimension of every input, false for none, or either by name; the imported file's, or 1, by default
---@field template? string PyTorch: the path of the file that `value` was loaded from. It is copied, with only the changed tensors replaced, which preserves every Python object in it
---@field compress? boolean npz: deflate the members; false by default
---@field header? string[] CSV: the column names, written as the first row

---Plain data, callable with a step. It returns the value of the latest update, or nil before the first.
---@class sh.Schedule: sh.Object

---Partitions the targets' weights into pools.
---@alias sh.Scope fun(targets: sh.Target[], sparsity: any): sh.Pool[]

---Returns signed scores in the weight's shape. A second result of true ranks by magnitude, without a copy.
---@alias sh.Score fun(target: sh.Target): sh.Tensor, boolean?

---The driver of `shears prune`, which calls its recipe's pruning function.
---@class sh.Search
---@field run (fun(self: any, prune: (fun(model: any, attempt: sh.DistillOptions))): sh.Report) Searches for a model that meets the goal, and writes it and the report. `prune(model, attempt)` prunes a fresh copy in place: `attempt` has the options for `sh.distill`, and `attempt.prune` those for a Pruner.
---@field conclude (fun(self: any): any) Ends the recipe with status 1, and reports the best result, if the goal was not met.

---The flags of `shears prune`, as `sh.recipe` gives them. One of the three goals is required.
---@class sh.SearchOptions
---@field model string the path of an ONNX file, a checkpoint or a file of tensors
---@field output string the path to write, whose extension selects the format
---@field sparsity? number goal: this fraction of the weights is zero
---@field speedup? number goal: this many times as fast as the dense plan
---@field max_error? number goal: as fast as possible within this error of each output; with another goal, a bound
---@field pattern? string as for a Pruner; by default "unstructured" for a sparsity, and otherwise the best one
---@field precision? sh.Precision of a plan's layers; by default the model's own for a sparsity, else selected
---@field calibration? string[] the paths of logs of the model's inputs
---@field columns? string[] of the logs, by name or position
---@field header? boolean whether the first row of a CSV log names the columns; detected by default
---@field include? string[] globs of the tensors that may be pruned
---@field exclude? string[] globs of the tensors that are neither pruned nor trained
---@field metric? string[] each "METRIC" or "OUTPUT=METRIC"; inferred by default
---@field input_names? string[] as for `sh.compile`
---@field output_names? string[] as for `sh.compile`
---@field batch_dims? string[] each "DIM" or "NAME=DIM", where "none" is no batch dimension
---@field state? string[] each "IN=OUT", or the one word "none"; inferred by default
---@field outputs? string[] of an ONNX file, to keep
---@field key? string the part of the file that holds the model, as in "model.actor"
---@field code? boolean false rejects a checkpoint that holds Lua functions
---@field max_batch? integer the maximum batch size of the written plan; 1 by default
---@field shape? string[] of each input, as in "1,784" or "h=1,64", if no file declares it
---@field example? string the path of a file with the model's inputs, instead of `shape`
---@field check? string a command that tests the ONNX file `{}` or the plan `{plan}`, and exits with 0 if it is good
---@field command_timeout? number in seconds, for each run of `check`
---@field checkpoint? string the path of a .shears file to save the progress to, and to resume from
---@field report? string the path of an .html, .json or .txt file to write the report to
---@field steps? integer as for `sh.distill`
---@field noise? number as for `sh.distill`
---@field lr? number as for `sh.distill`

---A predicate, or a glob over tensor names in which `*` matches any characters and `?` matches one.
---@alias sh.Selector string|(fun(name: string, module: sh.Module?): boolean?)

---One selector or an array. A selector applies to other tensors only if it matches no default target.
---@alias sh.Selectors sh.Selector|sh.Selector[]

---A row for each tensor, by index and by name. It prints as a table.
---@class sh.SensitivityTable: sh.TensorTable
---@field sparsities number[] one for each of a row's costs
---@field baseline number the measure of the unmodified model
---@field [integer|string] {name: string, size: integer, costs: number[]}

---Switches to the next scheduler at each milestone.
---@class sh.SequentialLR: sh.LRScheduler
---@field schedulers sh.LRScheduler[] in the order in which they run
---@field milestones integer[] the epochs at which the second and later ones start

---Switches to the next scheduler at each milestone.
---@class sh.SequentialLR.class: sh.SequentialLR
---@field [string] any
---@overload fun(optimizer: table, schedulers: any[], milestones: any[]): sh.SequentialLR
---@overload fun(options: by_name.optim.lr_scheduler.SequentialLR): sh.SequentialLR
---@overload fun(optimizer: table, options: by_name.optim.lr_scheduler.SequentialLR): sh.SequentialLR
---@overload fun(optimizer: table, schedulers: any[], options: by_name.optim.lr_scheduler.SequentialLR): sh.SequentialLR

---@class sh.ShrinkOptions
---@field example? sh.Example by default the ONNX file's shapes, or an input that matches the first layer
---@field optimizer? sh.Optimizer|sh.Optimizer[] its state is sliced like the parameters
---@field pruner? sh.Pruner the statistics of its criteria are sliced like the weights
---@field state? sh.StatePairs these inputs and outputs may narrow; by default the interface is unchanged
---@field approximate? boolean remove channels that only a normalization or a statistic still reads; false by default
---@field quiet? boolean do not warn about kept channels or unreached layers; false by default

---The channels that `sh.shrink` removed, and the dead ones that it kept, counted from 1. Prints as a table.
---@class sh.ShrinkReport: sh.Object
---@field parameters_before integer the element count of all parameters
---@field parameters_after integer the same count after shrinking
---@field removed {name: string, before: integer, after: integer, channels: integer[]}[] per weight that lost outputs
---@field kept {name: string, channels: integer[], reason: string, undone: boolean}[] dead channels that were kept
---@field unreached string[] the weights of the layers that `forward` does not call, and that keep their inputs
---@field example? any[] with the option `state`: the example, with its state narrowed

---A tensor that stores only some entries, each with its position. `sh.sparse_coo_tensor` and `to_sparse` create one.
---@class sh.SparseTensor: sh.TensorSubclass
---@field dense (fun(self: any): sh.Tensor) The plain tensor, with zeros where nothing is stored.
---@field indices (fun(self: any): sh.Tensor) The positions, counted from 0: a row for each dimension, and a column for each entry.
---@field is_sparse boolean true
---@field matmul (fun(self: any, other: sh.Tensor): sh.Tensor) A sparse matrix times a dense one or a vector, in time proportional to the stored entries.
---@field mul (fun(self: any, other: any): any) Stays sparse when `other` is a finite number.
---@field nnz (fun(self: any): integer) The number of stored entries.
---@field tensor_flatten (fun(self: any): string[], integer[]) The two inner tensors, and the shape.
---@field tensor_unflatten (fun(inner: table<string, sh.Tensor>, size: integer[]): sh.SparseTensor) The inverse of `tensor_flatten`.
---@field to_dense (fun(self: any): sh.Tensor) The plain tensor, with zeros where nothing is stored.
---@field values (fun(self: any): sh.Tensor) The value of each entry.
---@field shape integer[] of the dense tensor

---A tensor that stores only some entries, each with its position. `sh.sparse_coo_tensor` and `to_sparse` create one.
---@class sh.SparseTensor.class: sh.SparseTensor
---@field [string] any
---@overload fun(indices: sh.Tensor, values: sh.Tensor, size: integer[]): sh.SparseTensor

---The base class of weight and data sparsifiers.
---@class sh.Sparsifier: sh.Object
---@field defaults table<string, any> the options of each tensor that does not override them
---@field state table<string, table> by name: the `mask`, and any subclass data
---@field enable_mask_update boolean while it is false, `step` does nothing
---@field [string] any
---@field get_mask (fun(self: any, name: string): sh.Tensor) Returns a float32 copy of a mask: 1 where a value is kept. Inside `update_mask`, editing it edits the mask.
---@field set_mask (fun(self: any, name: string, mask: sh.Tensor): any) Replaces a mask by one that keeps the values where `mask` is 1.
---@field update_mask (fun(self: any, ...: any): any) Computes one mask, and passes it to `set_mask` or edits the result of `get_mask`. A subclass defines it.
---@field step (fun(self: any): any) Updates every mask that has not been squashed, unless `enable_mask_update` is false. If one update fails, no mask changes.

---One sparsity, or one for each gate of a recurrent layer.
---@alias sh.Sparsity number|number[]

---@alias sh.SparsityRow {name: string, shape: integer[], size: integer, zeros: integer, sparsity: number}

---One row per tensor, indexed by position and by name. It prints as a table.
---@class sh.SparsityTable: sh.TensorTable
---@field [integer|string] sh.SparsityRow

---Maps each state input to the output that feeds it, by name or by position among the tensors.
---@alias sh.StatePairs table<string|integer, string|integer>

---Multiplies the learning rate by `gamma` every `step_size` epochs.
---@class sh.StepLR: sh.LRScheduler

---Multiplies the learning rate by `gamma` every `step_size` epochs. `StepLR(optimizer, step_size, gamma = 0.1, last_epoch = -1)`
---@class sh.StepLR.class: sh.StepLR
---@field [string] any
---@overload fun(optimizer: table, step_size: integer, gamma?: number|by_name.optim.lr_scheduler.StepLR, last_epoch?: integer|by_name.optim.lr_scheduler.StepLR): sh.StepLR
---@overload fun(options: by_name.optim.lr_scheduler.StepLR): sh.StepLR
---@overload fun(optimizer: table, options: by_name.optim.lr_scheduler.StepLR): sh.StepLR

---Each update prunes this fraction of the remaining weights, and regrows as many, initialized to 0.
---@class sh.Swap
---@field fraction (number|sh.Schedule|(fun(step: integer): number?)) the fraction to swap
---@field criterion? string|sh.Criterion the highest scores grow; "gradient" by default

---A tensor that a Pruner may prune. Criteria, patterns and scopes receive it as their argument.
---@class sh.Target: sh.Object
---@field name string for example "fc1.weight"
---@field module? sh.Module the module that owns it; nil in a table of tensors
---@field model? sh.Module the whole model; nil in a table of tensors
---@field weight sh.Tensor effective, detached and in evaluation mode; under `regrow = true`, the unmasked value
---@field mask sh.Tensor bool, true where a weight is kept
---@field grad? sh.Tensor the last gradient with respect to the unmasked value; it survives `zero_grad`
---@field gates integer the number of gates in the outputs; 1 outside recurrent layers
---@field input_norm sh.Tensor the norm of each weight's input; it broadcasts to the weight's shape
---@field state table the criterion's state between steps; it is saved with the Pruner
---@field shape (fun(self: any): integer[]) Returns the weight's shape.
---@field matrix_shape (fun(self: any): integer, integer) Returns the weight's size as a matrix. A vector has one output.
---@field matrix (fun(self: any, values: sh.Tensor): sh.Tensor) Reshapes `values` from the weight's shape to [outputs, inputs]. A convolution's inputs are its channels and kernel positions.
---@field unmatrix (fun(self: any, matrix: sh.Tensor): sh.Tensor) The inverse of `matrix`.

---An array of numbers of one type, with up to 8 dimensions. `+ - * / ^ % //` work element by element, and `& | ~` on bool tensors. `#t` is the first size, and `t[i]`, `t[mask]` and `t[{i, {first, last}}]` read or write a part.
---@class sh.Tensor
---@field abs (fun(self: any): sh.Tensor) The absolute value.
---@field abs_ (fun(self: any): sh.Tensor) `abs`, in place.
---@field acos (fun(self: any): sh.Tensor) The inverse cosine.
---@field acos_ (fun(self: any): sh.Tensor) `acos`, in place.
---@field add (fun(self: any, other: sh.Tensor|number|boolean, alpha?: number|by_name.Tensor.add): sh.Tensor) input + alpha * other. `add(other, alpha = 1)`
---@field add_ (fun(self: any, other: sh.Tensor|number|boolean, alpha?: number|by_name.Tensor.add_): sh.Tensor) `add`, in place. `add_(other, alpha = 1)`
---@field addcdiv (fun(self: any, tensor1: sh.Tensor, tensor2: sh.Tensor, value?: number|by_name.Tensor.addcdiv): sh.Tensor) The input, plus `value` times the quotient of two tensors. `addcdiv(tensor1, tensor2, value = 1)`
---@field addcdiv (fun(self: any, tensor1: sh.Tensor, options: by_name.Tensor.addcdiv): sh.Tensor)
---@field addcdiv_ (fun(self: any, tensor1: sh.Tensor, tensor2: sh.Tensor, value?: number|by_name.Tensor.addcdiv_): sh.Tensor) `addcdiv`, in place. `addcdiv_(tensor1, tensor2, value = 1)`
---@field addcdiv_ (fun(self: any, tensor1: sh.Tensor, options: by_name.Tensor.addcdiv_): sh.Tensor)
---@field addcmul (fun(self: any, tensor1: sh.Tensor, tensor2: sh.Tensor, value?: number|by_name.Tensor.addcmul): sh.Tensor) The input, plus `value` times the product of two tensors. `addcmul(tensor1, tensor2, value = 1)`
---@field addcmul (fun(self: any, tensor1: sh.Tensor, options: by_name.Tensor.addcmul): sh.Tensor)
---@field addcmul_ (fun(self: any, tensor1: sh.Tensor, tensor2: sh.Tensor, value?: number|by_name.Tensor.addcmul_): sh.Tensor) `addcmul`, in place. `addcmul_(tensor1, tensor2, value = 1)`
---@field addcmul_ (fun(self: any, tensor1: sh.Tensor, options: by_name.Tensor.addcmul_): sh.Tensor)
---@field addmm (fun(self: any, mat1: sh.Tensor, mat2: sh.Tensor, beta?: number|by_name.Tensor.addmm, alpha?: number|by_name.Tensor.addmm): sh.Tensor) `beta` times the input, plus `alpha` times the product of two matrices. A `beta` of 0 ignores the input. `addmm(mat1, mat2, beta = 1, alpha = 1)`
---@field addmm (fun(self: any, mat1: sh.Tensor, options: by_name.Tensor.addmm): sh.Tensor)
---@field addmm_ (fun(self: any, mat1: sh.Tensor, mat2: sh.Tensor, beta?: number|by_name.Tensor.addmm_, alpha?: number|by_name.Tensor.addmm_): sh.Tensor) `addmm`, in place. `addmm_(mat1, mat2, beta = 1, alpha = 1)`
---@field addmm_ (fun(self: any, mat1: sh.Tensor, options: by_name.Tensor.addmm_): sh.Tensor)
---@field all (fun(self: any, dim?: integer|integer[]|by_name.Tensor.all, keepdim?: boolean|by_name.Tensor.all): sh.Tensor) Whether no element is 0. `all(dim?, keepdim = false)`
---@field allclose (fun(self: any, other: sh.Tensor, rtol?: number|by_name.Tensor.allclose, atol?: number|by_name.Tensor.allclose, equal_nan?: boolean|by_name.Tensor.allclose): boolean) Whether `isclose` holds everywhere. `allclose(other, rtol = 1e-5, atol = 1e-8, equal_nan = false)`
---@field amax (fun(self: any, dim?: integer|integer[]|by_name.Tensor.amax, keepdim?: boolean|by_name.Tensor.amax): sh.Tensor) The largest element, over all or some dimensions. `amax(dim?, keepdim = false)`
---@field amin (fun(self: any, dim?: integer|integer[]|by_name.Tensor.amin, keepdim?: boolean|by_name.Tensor.amin): sh.Tensor) The smallest element, over all or some dimensions. `amin(dim?, keepdim = false)`
---@field any (fun(self: any, dim?: integer|integer[]|by_name.Tensor.any, keepdim?: boolean|by_name.Tensor.any): sh.Tensor) Whether any element is not 0. `any(dim?, keepdim = false)`
---@field argmax (fun(self: any, dim?: integer|by_name.Tensor.argmax, keepdim?: boolean|by_name.Tensor.argmax): sh.Tensor) The index of the first largest element, overall or along a dimension. `argmax(dim?, keepdim = false)`
---@field argmin (fun(self: any, dim?: integer|by_name.Tensor.argmin, keepdim?: boolean|by_name.Tensor.argmin): sh.Tensor) The index of the first smallest element, overall or along a dimension. `argmin(dim?, keepdim = false)`
---@field argsort (fun(self: any, dim?: integer|by_name.Tensor.argsort, descending?: boolean|by_name.Tensor.argsort, stable?: boolean|by_name.Tensor.argsort): sh.Tensor) The indices that sort along a dimension. The sort is always stable. `argsort(dim = -1, descending = false, stable = false)`
---@field asin (fun(self: any): sh.Tensor) The inverse sine.
---@field asin_ (fun(self: any): sh.Tensor) `asin`, in place.
---@field atan (fun(self: any): sh.Tensor) The inverse tangent.
---@field atan2 (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) The angle of the point (other, input).
---@field atan2_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `atan2`, in place.
---@field atan_ (fun(self: any): sh.Tensor) `atan`, in place.
---@field backward (fun(self: any, gradient?: sh.Tensor|by_name.Tensor.backward, retain_graph?: boolean|by_name.Tensor.backward, create_graph?: boolean|by_name.Tensor.backward): sh.Tensor) Adds this tensor's gradients to the `grad` of every leaf that it depends on. A tensor with several elements requires a `gradient` of the same shape. `backward(gradient?, retain_graph = false, create_graph = false)`
---@field bernoulli (fun(self: any, generator?: sh.Generator|by_name.Tensor.bernoulli): sh.Tensor) 1 with the probability in each element, and otherwise 0.
---@field bernoulli_ (fun(self: any, p?: number|sh.Tensor|by_name.Tensor.bernoulli_, generator?: table|by_name.Tensor.bernoulli_): sh.Tensor) Sets each element to 1 with the probability `p`, and otherwise to 0. `bernoulli_(p = 0.5, generator?)`
---@field bfloat16 (fun(self: any): sh.Tensor) Converts to the type of that name in PyTorch: float32, float64, float16, bfloat16, int64, int32, int8, uint8 or bool.
---@field bincount (fun(self: any, weights?: sh.Tensor|by_name.Tensor.bincount, minlength?: integer|by_name.Tensor.bincount): sh.Tensor) The number of occurrences of each integer from 0 in a vector, or the sum of its weights. `bincount(weights?, minlength = 0)`
---@field bmm (fun(self: any, mat2: sh.Tensor): sh.Tensor) The products of two batches of matrices.
---@field bool (fun(self: any): sh.Tensor) Converts to the type of that name in PyTorch: float32, float64, float16, bfloat16, int64, int32, int8, uint8 or bool.
---@field broadcast_to (fun(self: any, shape: integer|integer[]): sh.Tensor) A view that is broadcast to `shape`, the same as `expand`.
---@field byte (fun(self: any): sh.Tensor) Converts to the type of that name in PyTorch: float32, float64, float16, bfloat16, int64, int32, int8, uint8 or bool.
---@field ceil (fun(self: any): sh.Tensor) Rounds up.
---@field ceil_ (fun(self: any): sh.Tensor) `ceil`, in place.
---@field char (fun(self: any): sh.Tensor) Converts to the type of that name in PyTorch: float32, float64, float16, bfloat16, int64, int32, int8, uint8 or bool.
---@field chunk (fun(self: any, chunks: integer, dim?: integer|by_name.Tensor.chunk): sh.Tensor[]) At most `chunks` views of equal length along a dimension; the last may be shorter. `chunk(chunks, dim = 1)`
---@field clamp (fun(self: any, min?: sh.Tensor|number|boolean|by_name.Tensor.clamp, max?: sh.Tensor|number|boolean|by_name.Tensor.clamp): sh.Tensor) Limits each element to lie between min and max, which are numbers or tensors.
---@field clamp_ (fun(self: any, min?: sh.Tensor|number|boolean|by_name.Tensor.clamp_, max?: sh.Tensor|number|boolean|by_name.Tensor.clamp_): sh.Tensor) `clamp`, in place.
---@field clamp_max (fun(self: any, max: number|sh.Tensor): sh.Tensor) Clamps the elements to at most `max`.
---@field clamp_max_ (fun(self: any, max: number|sh.Tensor): sh.Tensor) `clamp_max`, in place.
---@field clamp_min (fun(self: any, min: number|sh.Tensor): sh.Tensor) Clamps the elements to at least `min`.
---@field clamp_min_ (fun(self: any, min: number|sh.Tensor): sh.Tensor) `clamp_min`, in place.
---@field clip (fun(self: any, min?: sh.Tensor|number|boolean|by_name.Tensor.clip, max?: sh.Tensor|number|boolean|by_name.Tensor.clip): sh.Tensor) Another name for `clamp`.
---@field clone (fun(self: any): sh.Tensor) A dense copy, through which gradients flow.
---@field contiguous (fun(self: any): sh.Tensor) A view if the tensor is dense and row-major, or else a copy that is.
---@field copy_ (fun(self: any, src: sh.Tensor|number|boolean): sh.Tensor) Overwrites the elements with those of `src`, converted and broadcast.
---@field cos (fun(self: any): sh.Tensor) The cosine.
---@field cos_ (fun(self: any): sh.Tensor) `cos`, in place.
---@field cosh (fun(self: any): sh.Tensor) The hyperbolic cosine.
---@field cosh_ (fun(self: any): sh.Tensor) `cosh`, in place.
---@field count_nonzero (fun(self: any, dim?: integer|integer[]|by_name.Tensor.count_nonzero): sh.Tensor) The number of elements that are not 0.
---@field cumprod (fun(self: any, dim: integer): sh.Tensor) The cumulative product along a dimension.
---@field cumprod_ (fun(self: any, dim: integer): sh.Tensor) `cumprod`, in place.
---@field cumsum (fun(self: any, dim: integer): sh.Tensor) The cumulative sum along a dimension.
---@field cumsum_ (fun(self: any, dim: integer): sh.Tensor) `cumsum`, in place.
---@field detach (fun(self: any): sh.Tensor) A view that is detached from the autograd graph.
---@field diag (fun(self: any, diagonal?: integer|by_name.Tensor.diag): sh.Tensor) The matrix with a vector on a diagonal, or a diagonal of a matrix. `diag(diagonal = 0)`
---@field diag_embed (fun(self: any, offset?: integer|by_name.Tensor.diag_embed, dim1?: integer|by_name.Tensor.diag_embed, dim2?: integer|by_name.Tensor.diag_embed): sh.Tensor) Matrices of zeros with the input's last dimension on a diagonal. `diag_embed(offset = 0, dim1 = -2, dim2 = -1)`
---@field diagonal (fun(self: any, offset?: integer|by_name.Tensor.diagonal, dim1?: integer|by_name.Tensor.diagonal, dim2?: integer|by_name.Tensor.diagonal): sh.Tensor) A diagonal of two dimensions, as the last dimension. `diagonal(offset = 0, dim1 = 1, dim2 = 2)`
---@field diff (fun(self: any, n?: integer|by_name.Tensor.diff, dim?: integer|by_name.Tensor.diff): sh.Tensor) The differences of adjacent elements along a dimension, applied `n` times. `diff(n = 1, dim = -1)`
---@field dim (fun(self: any): integer) The number of dimensions.
---@field div (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) The quotient, always as floats.
---@field div_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `div`, in place.
---@field divide (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Another name for `div`.
---@field dot (fun(self: any, tensor: sh.Tensor): sh.Tensor) The inner product of two vectors.
---@field double (fun(self: any): sh.Tensor) Converts to the type of that name in PyTorch: float32, float64, float16, bfloat16, int64, int32, int8, uint8 or bool.
---@field element_size (fun(self: any): integer) The size of one element in bytes.
---@field eq (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Where input equals other.
---@field eq_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `eq`, in place.
---@field equal (fun(self: any, other: sh.Tensor): boolean) Whether two tensors have the same shape and the same values.
---@field erf (fun(self: any): sh.Tensor) The error function.
---@field erf_ (fun(self: any): sh.Tensor) `erf`, in place.
---@field exp (fun(self: any): sh.Tensor) The exponential.
---@field exp_ (fun(self: any): sh.Tensor) `exp`, in place.
---@field expand (fun(self: any, size: integer|integer[]): sh.Tensor) Broadcasts without copying; -1 keeps a size.
---@field expand (fun(self: any, ...: integer): sh.Tensor)
---@field expand_as (fun(self: any, other: any): sh.Tensor) The same as `view`, `reshape` or `expand` with the shape of `other`.
---@field expm1 (fun(self: any): sh.Tensor) exp(x) - 1, accurate near 0.
---@field expm1_ (fun(self: any): sh.Tensor) `expm1`, in place.
---@field fill_ (fun(self: any, value: number|boolean|sh.Tensor): sh.Tensor) Sets every element to one value.
---@field fill_diagonal_ (fun(self: any, fill_value: number): sh.Tensor) Sets a matrix's diagonal to one value.
---@field flatten (fun(self: any, start_dim?: integer|by_name.Tensor.flatten, end_dim?: integer|by_name.Tensor.flatten): sh.Tensor) Merges a range of dimensions. `flatten(start_dim = 1, end_dim = -1)`
---@field flip (fun(self: any, dims: integer|integer[]): sh.Tensor) Reverses the order along these dimensions.
---@field flip (fun(self: any, ...: integer): sh.Tensor)
---@field float (fun(self: any): sh.Tensor) Converts to the type of that name in PyTorch: float32, float64, float16, bfloat16, int64, int32, int8, uint8 or bool.
---@field floor (fun(self: any): sh.Tensor) Rounds down.
---@field floor_ (fun(self: any): sh.Tensor) `floor`, in place.
---@field floor_divide (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) The quotient, rounded down.
---@field floor_divide_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `floor_divide`, in place.
---@field fmod (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) The remainder, with the sign of input.
---@field fmod_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `fmod`, in place.
---@field gather (fun(self: any, dim: integer, index: sh.Tensor): sh.Tensor) For each position of index, the input element at that index along a dimension.
---@field ge (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Where input is at least other.
---@field ge_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `ge`, in place.
---@field geqrf (fun(self: any): sh.Tensor) A QR decomposition as R over Householder reflectors, and their factors.
---@field greater (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Another name for `gt`.
---@field gt (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Where input is greater than other.
---@field gt_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `gt`, in place.
---@field half (fun(self: any): sh.Tensor) Converts to the type of that name in PyTorch: float32, float64, float16, bfloat16, int64, int32, int8, uint8 or bool.
---@field histc (fun(self: any, bins?: integer|by_name.Tensor.histc, min?: number|by_name.Tensor.histc, max?: number|by_name.Tensor.histc, weight?: sh.Tensor|by_name.Tensor.histc): sh.Tensor) Counts the elements in equal bins from min to max, or over the input's range if those are equal. `histc(bins = 100, min = 0, max = 0, weight?)`
---@field index_add (fun(self: any, dim: integer, index: sh.Tensor, source: sh.Tensor, alpha?: number|by_name.Tensor.index_add): sh.Tensor) Adds the slices of `source`, times `alpha`, to those that `index` selects along a dimension. `index_add(dim, index, source, alpha = 1)`
---@field index_add (fun(self: any, dim: integer, options: by_name.Tensor.index_add): sh.Tensor)
---@field index_add (fun(self: any, dim: integer, index: sh.Tensor, options: by_name.Tensor.index_add): sh.Tensor)
---@field index_add_ (fun(self: any, dim: integer, index: sh.Tensor, source: sh.Tensor, alpha?: number|by_name.Tensor.index_add_): sh.Tensor) `index_add`, in place. `index_add_(dim, index, source, alpha = 1)`
---@field index_add_ (fun(self: any, dim: integer, options: by_name.Tensor.index_add_): sh.Tensor)
---@field index_add_ (fun(self: any, dim: integer, index: sh.Tensor, options: by_name.Tensor.index_add_): sh.Tensor)
---@field index_copy (fun(self: any, dim: integer, index: sh.Tensor, source: sh.Tensor): sh.Tensor) Replaces the slices that `index` selects along a dimension with those of `source`.
---@field index_copy (fun(self: any, dim: integer, options: by_name.Tensor.index_copy): sh.Tensor)
---@field index_copy (fun(self: any, dim: integer, index: sh.Tensor, options: by_name.Tensor.index_copy): sh.Tensor)
---@field index_copy_ (fun(self: any, dim: integer, index: sh.Tensor, source: sh.Tensor): sh.Tensor) `index_copy`, in place.
---@field index_copy_ (fun(self: any, dim: integer, options: by_name.Tensor.index_copy_): sh.Tensor)
---@field index_copy_ (fun(self: any, dim: integer, index: sh.Tensor, options: by_name.Tensor.index_copy_): sh.Tensor)
---@field index_fill (fun(self: any, dim: integer, index: sh.Tensor, value: any): sh.Tensor) Fills the slices that `index` selects along a dimension.
---@field index_fill (fun(self: any, dim: integer, options: by_name.Tensor.index_fill): sh.Tensor)
---@field index_fill (fun(self: any, dim: integer, index: sh.Tensor, options: by_name.Tensor.index_fill): sh.Tensor)
---@field index_fill_ (fun(self: any, dim: integer, index: sh.Tensor, value: any): sh.Tensor) `index_fill`, in place.
---@field index_fill_ (fun(self: any, dim: integer, options: by_name.Tensor.index_fill_): sh.Tensor)
---@field index_fill_ (fun(self: any, dim: integer, index: sh.Tensor, options: by_name.Tensor.index_fill_): sh.Tensor)
---@field index_select (fun(self: any, dim: integer, index: sh.Tensor): sh.Tensor) The slices along a dimension at a vector of indices.
---@field int (fun(self: any): sh.Tensor) Converts to the type of that name in PyTorch: float32, float64, float16, bfloat16, int64, int32, int8, uint8 or bool.
---@field is_contiguous (fun(self: any): boolean) Whether the elements are stored in row-major order, without gaps.
---@field is_floating_point (fun(self: any): boolean) Whether its type is one of the four float types.
---@field isclose (fun(self: any, other: sh.Tensor, rtol?: number|by_name.Tensor.isclose, atol?: number|by_name.Tensor.isclose, equal_nan?: boolean|by_name.Tensor.isclose): sh.Tensor) Where two tensors differ by at most `atol`, plus `rtol` times the magnitude of `other`. `isclose(other, rtol = 1e-5, atol = 1e-8, equal_nan = false)`
---@field isfinite (fun(self: any): sh.Tensor) Where the elements are neither NaN nor infinite.
---@field isinf (fun(self: any): sh.Tensor) Where the elements are infinite.
---@field isnan (fun(self: any): sh.Tensor) Where the elements are NaN.
---@field item (fun(self: any): any) The only element, as a Lua number or boolean.
---@field kron (fun(self: any, other: sh.Tensor): sh.Tensor) The Kronecker product.
---@field kthvalue (fun(self: any, k: integer, dim?: integer|by_name.Tensor.kthvalue, keepdim?: boolean|by_name.Tensor.kthvalue): sh.Tensor, sh.Tensor) The `k`th smallest values and their indices. `kthvalue(k, dim = -1, keepdim = false)`
---@field le (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Where input is at most other.
---@field le_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `le`, in place.
---@field lerp (fun(self: any, end: sh.Tensor, weight: number|sh.Tensor): sh.Tensor) The linear interpolation from the input to `end`. Weights of 0 and 1 return those two exactly.
---@field lerp_ (fun(self: any, end: sh.Tensor, weight: number|sh.Tensor): sh.Tensor) `lerp`, in place.
---@field less (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Another name for `lt`.
---@field log (fun(self: any): sh.Tensor) The natural logarithm.
---@field log10 (fun(self: any): sh.Tensor) The logarithm to base 10.
---@field log10_ (fun(self: any): sh.Tensor) `log10`, in place.
---@field log1p (fun(self: any): sh.Tensor) log(1 + x), accurate near 0.
---@field log1p_ (fun(self: any): sh.Tensor) `log1p`, in place.
---@field log2 (fun(self: any): sh.Tensor) The logarithm to base 2.
---@field log2_ (fun(self: any): sh.Tensor) `log2`, in place.
---@field log_ (fun(self: any): sh.Tensor) `log`, in place.
---@field log_softmax (fun(self: any, dim: integer): sh.Tensor) The logarithm of softmax, computed without overflow.
---@field logical_and (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Where both are non-zero.
---@field logical_and_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `logical_and`, in place.
---@field logical_not (fun(self: any): sh.Tensor) Where the elements are zero or false.
---@field logical_or (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Where either is non-zero.
---@field logical_or_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `logical_or`, in place.
---@field logical_xor (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Where exactly one is non-zero.
---@field logical_xor_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `logical_xor`, in place.
---@field logit (fun(self: any, eps?: number|by_name.Tensor.logit): sh.Tensor) The inverse of `sigmoid`. With `eps`, the input is first clamped to the range from `eps` to 1 - `eps`.
---@field logsumexp (fun(self: any, dim?: integer|integer[]|by_name.Tensor.logsumexp, keepdim?: boolean|by_name.Tensor.logsumexp): sh.Tensor) The logarithm of the sum of exponentials, without overflow. `logsumexp(dim?, keepdim = false)`
---@field long (fun(self: any): sh.Tensor) Converts to the type of that name in PyTorch: float32, float64, float16, bfloat16, int64, int32, int8, uint8 or bool.
---@field lt (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Where input is less than other.
---@field lt_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `lt`, in place.
---@field masked_fill (fun(self: any, mask: sh.Tensor, value: any): sh.Tensor) `value` where the bool mask is true, and `input` elsewhere.
---@field masked_fill_ (fun(self: any, mask: sh.Tensor, value: any): sh.Tensor) `masked_fill`, in place.
---@field masked_scatter (fun(self: any, mask: sh.Tensor, source: sh.Tensor): sh.Tensor) Replaces the elements at which the mask is set with the first ones of `source`, in order.
---@field masked_scatter_ (fun(self: any, mask: sh.Tensor, source: sh.Tensor): sh.Tensor) `masked_scatter`, in place.
---@field masked_select (fun(self: any, mask: sh.Tensor): sh.Tensor) A vector of the elements at which the mask is set.
---@field matmul (fun(self: any, other: sh.Tensor): sh.Tensor) The product of two vectors, matrices or batches of matrices.
---@field matrix_exp (fun(self: any): sh.Tensor) The exponential of a square matrix.
---@field max (fun(self: any, dim?: integer|sh.Tensor|by_name.Tensor.max, keepdim?: boolean|by_name.Tensor.max): sh.Tensor) The largest element; or along `dim`, the largest values and their indices; or the larger of two tensors. `max(dim?, keepdim = false)`
---@field maximum (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) The greater of each pair.
---@field maximum_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `maximum`, in place.
---@field mean (fun(self: any, dim?: integer|integer[]|by_name.Tensor.mean, keepdim?: boolean|by_name.Tensor.mean): sh.Tensor) The mean of the elements, over all or some dimensions. `mean(dim?, keepdim = false)`
---@field median (fun(self: any, dim?: integer|by_name.Tensor.median, keepdim?: boolean|by_name.Tensor.median): sh.Tensor, sh.Tensor?) The lower median; along `dim`, its indices too. It is NaN if any element is. `median(dim?, keepdim = false)`
---@field min (fun(self: any, dim?: integer|sh.Tensor|by_name.Tensor.min, keepdim?: boolean|by_name.Tensor.min): sh.Tensor) The smallest element; or along `dim`, the smallest values and their indices; or the smaller of two tensors. `min(dim?, keepdim = false)`
---@field minimum (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) The lesser of each pair.
---@field minimum_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `minimum`, in place.
---@field mm (fun(self: any, mat2: sh.Tensor): sh.Tensor) The product of two matrices.
---@field moveaxis (fun(self: any, source: integer, destination: integer): sh.Tensor) Another name for `movedim`.
---@field movedim (fun(self: any, source: integer, destination: integer): sh.Tensor) A view in which one dimension has moved, and the others keep their order.
---@field mul (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) The elementwise product.
---@field mul_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `mul`, in place.
---@field multinomial (fun(self: any, num_samples: integer, replacement?: boolean|by_name.Tensor.multinomial, generator?: sh.Generator|by_name.Tensor.multinomial): sh.Tensor) Indices drawn from each row, in proportion to its weights. `multinomial(num_samples, replacement = false, generator?)`
---@field multiply (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Another name for `mul`.
---@field mv (fun(self: any, vec: sh.Tensor): sh.Tensor) The product of a matrix and a vector.
---@field nan_to_num (fun(self: any, nan?: number|by_name.Tensor.nan_to_num, posinf?: number|by_name.Tensor.nan_to_num, neginf?: number|by_name.Tensor.nan_to_num): sh.Tensor) Replaces NaN and the infinities: by default with 0 and the limits of the type's range. `nan_to_num(nan = 0, posinf?, neginf?)`
---@field nan_to_num_ (fun(self: any, nan?: number|by_name.Tensor.nan_to_num_, posinf?: number|by_name.Tensor.nan_to_num_, neginf?: number|by_name.Tensor.nan_to_num_): sh.Tensor) `nan_to_num`, in place. `nan_to_num_(nan = 0, posinf?, neginf?)`
---@field narrow (fun(self: any, dim: integer, start: integer, length: integer): sh.Tensor) A range of positions along one dimension.
---@field narrow (fun(self: any, dim: integer, options: by_name.Tensor.narrow): sh.Tensor)
---@field narrow (fun(self: any, dim: integer, start: integer, options: by_name.Tensor.narrow): sh.Tensor)
---@field ne (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Where input differs from other.
---@field ne_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `ne`, in place.
---@field neg (fun(self: any): sh.Tensor) Negates each element.
---@field neg_ (fun(self: any): sh.Tensor) `neg`, in place.
---@field negative (fun(self: any): sh.Tensor) Another name for `neg`.
---@field nelement (fun(self: any): integer) The number of elements, the same as `numel`.
---@field new_empty (fun(self: any, ...: any): sh.Tensor) The same as `sh.zeros` and the others, with this tensor's type unless `dtype` names another.
---@field new_full (fun(self: any, ...: any): sh.Tensor) The same as `sh.zeros` and the others, with this tensor's type unless `dtype` names another.
---@field new_ones (fun(self: any, ...: any): sh.Tensor) The same as `sh.zeros` and the others, with this tensor's type unless `dtype` names another.
---@field new_tensor (fun(self: any, ...: any): sh.Tensor) The same as `sh.zeros` and the others, with this tensor's type unless `dtype` names another.
---@field new_zeros (fun(self: any, ...: any): sh.Tensor) The same as `sh.zeros` and the others, with this tensor's type unless `dtype` names another.
---@field nonzero (fun(self: any): sh.Tensor) One row of indices for each element that is not 0.
---@field norm (fun(self: any, p?: number|by_name.Tensor.norm, dim?: integer|integer[]|by_name.Tensor.norm, keepdim?: boolean|by_name.Tensor.norm): sh.Tensor) The p-norm of the elements, over all or some dimensions. `norm(p = 2, dim?, keepdim = false)`
---@field normal_ (fun(self: any, mean?: number, std?: number, generator?: sh.Generator): sh.Tensor) Fills the tensor from a normal distribution, by default with `mean` 0 and `std` 1.
---@field not_equal (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Another name for `ne`.
---@field numel (fun(self: any): integer) The number of elements.
---@field outer (fun(self: any, vec2: sh.Tensor): sh.Tensor) The outer product of two vectors.
---@field permute (fun(self: any, dims: integer|integer[]): sh.Tensor) Reorders the dimensions.
---@field permute (fun(self: any, ...: integer): sh.Tensor)
---@field pow (fun(self: any, exponent: sh.Tensor|number|boolean): sh.Tensor) The power.
---@field pow_ (fun(self: any, exponent: sh.Tensor|number|boolean): sh.Tensor) `pow`, in place.
---@field prod (fun(self: any, dim?: integer|integer[]|by_name.Tensor.prod, keepdim?: boolean|by_name.Tensor.prod): sh.Tensor) The product of the elements, over all or some dimensions. `prod(dim?, keepdim = false)`
---@field quantile (fun(self: any, q: number|sh.Tensor, dim?: integer|by_name.Tensor.quantile, keepdim?: boolean|by_name.Tensor.quantile, interpolation?: "linear"|"lower"|"higher"|"nearest"|"midpoint"|by_name.Tensor.quantile): sh.Tensor) The quantile `q`, from 0 to 1. A vector of quantiles adds a leading dimension to the result. `quantile(q, dim?, keepdim = false, interpolation = "linear")`
---@field random_ (fun(self: any, from: integer, to: integer, generator?: sh.Generator): sh.Tensor) Fills the tensor with integers drawn uniformly from `from` up to, but not including, `to`.
---@field ravel (fun(self: any): sh.Tensor) All the elements as one vector.
---@field reciprocal (fun(self: any): sh.Tensor) One over each element.
---@field reciprocal_ (fun(self: any): sh.Tensor) `reciprocal`, in place.
---@field relu (fun(self: any): sh.Tensor) max(x, 0).
---@field relu_ (fun(self: any): sh.Tensor) `relu`, in place.
---@field remainder (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) The remainder, with the sign of other.
---@field remainder_ (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) `remainder`, in place.
---@field repeat (fun(self: any, repeats: integer|integer[]): sh.Tensor) The same as `tile`, with a count for every dimension. `repeat` is a keyword, so `tile` is easier to write.
---@field repeat_interleave (fun(self: any, repeats: integer|sh.Tensor, dim?: integer|by_name.Tensor.repeat_interleave): sh.Tensor) Repeats each slice along a dimension, or each element. `repeats` is one count, or one per slice.
---@field requires_grad_ (fun(self: any, requires_grad?: boolean|by_name.Tensor.requires_grad_): sh.Tensor) Sets `requires_grad`. `requires_grad_(requires_grad = true)`
---@field reshape (fun(self: any, shape: integer|integer[]): sh.Tensor) The elements in another shape, copied only if necessary.
---@field reshape (fun(self: any, ...: integer): sh.Tensor)
---@field reshape_as (fun(self: any, other: any): sh.Tensor) The same as `view`, `reshape` or `expand` with the shape of `other`.
---@field retain_grad (fun(self: any): sh.Tensor) Makes `backward` store the gradient of a computed tensor in its `grad`, as it does for a leaf.
---@field roll (fun(self: any, shifts: integer|integer[], dims?: integer|integer[]|by_name.Tensor.roll): sh.Tensor) Shifts the elements cyclically along `dims`, or in row-major order.
---@field round (fun(self: any): sh.Tensor) Rounds to the nearest integer, with ties to even.
---@field round_ (fun(self: any): sh.Tensor) `round`, in place.
---@field rsqrt (fun(self: any): sh.Tensor) One over the square root.
---@field rsqrt_ (fun(self: any): sh.Tensor) `rsqrt`, in place.
---@field scatter (fun(self: any, dim: integer, index: sh.Tensor, src: sh.Tensor|number|boolean): sh.Tensor) Writes each value at its index along a dimension. For duplicate indices, the last write wins.
---@field scatter (fun(self: any, dim: integer, options: by_name.Tensor.scatter): sh.Tensor)
---@field scatter (fun(self: any, dim: integer, index: sh.Tensor, options: by_name.Tensor.scatter): sh.Tensor)
---@field scatter_ (fun(self: any, dim: integer, index: sh.Tensor, src: sh.Tensor|number|boolean): sh.Tensor) `scatter`, in place.
---@field scatter_ (fun(self: any, dim: integer, options: by_name.Tensor.scatter_): sh.Tensor)
---@field scatter_ (fun(self: any, dim: integer, index: sh.Tensor, options: by_name.Tensor.scatter_): sh.Tensor)
---@field scatter_add (fun(self: any, dim: integer, index: sh.Tensor, src: sh.Tensor|number|boolean): sh.Tensor) Adds each value at its index along a dimension.
---@field scatter_add (fun(self: any, dim: integer, options: by_name.Tensor.scatter_add): sh.Tensor)
---@field scatter_add (fun(self: any, dim: integer, index: sh.Tensor, options: by_name.Tensor.scatter_add): sh.Tensor)
---@field scatter_add_ (fun(self: any, dim: integer, index: sh.Tensor, src: sh.Tensor|number|boolean): sh.Tensor) `scatter_add`, in place.
---@field scatter_add_ (fun(self: any, dim: integer, options: by_name.Tensor.scatter_add_): sh.Tensor)
---@field scatter_add_ (fun(self: any, dim: integer, index: sh.Tensor, options: by_name.Tensor.scatter_add_): sh.Tensor)
---@field select (fun(self: any, dim: integer, index: integer): sh.Tensor) The slice at one position, without that dimension.
---@field sigmoid (fun(self: any): sh.Tensor) 1 / (1 + exp(-x)).
---@field sigmoid_ (fun(self: any): sh.Tensor) `sigmoid`, in place.
---@field sign (fun(self: any): sh.Tensor) -1, 0 or 1.
---@field sign_ (fun(self: any): sh.Tensor) `sign`, in place.
---@field sin (fun(self: any): sh.Tensor) The sine.
---@field sin_ (fun(self: any): sh.Tensor) `sin`, in place.
---@field sinh (fun(self: any): sh.Tensor) The hyperbolic sine.
---@field sinh_ (fun(self: any): sh.Tensor) `sinh`, in place.
---@field size (fun(self: any, dim?: integer): any) The shape, or the size of one dimension.
---@field slice (fun(self: any, dim: integer, first?: integer|by_name.Tensor.slice, last?: integer|by_name.Tensor.slice, step?: integer|by_name.Tensor.slice): sh.Tensor) Every step-th position from first to last, both included, as in string.sub. `slice(dim, first = 1, last = -1, step = 1)`
---@field softmax (fun(self: any, dim: integer): sh.Tensor) Exponentials, scaled to sum to 1 along a dimension.
---@field sort (fun(self: any, dim?: integer|by_name.Tensor.sort, descending?: boolean|by_name.Tensor.sort, stable?: boolean|by_name.Tensor.sort): sh.Tensor, sh.Tensor) The sorted values and their indices. The sort is always stable. `sort(dim = -1, descending = false, stable = false)`
---@field split (fun(self: any, split_size: integer|integer[], dim?: integer|by_name.Tensor.split): sh.Tensor[]) Views of the listed lengths along a dimension; or of one length, where the last may be shorter. `split(split_size, dim = 1)`
---@field sqrt (fun(self: any): sh.Tensor) The square root.
---@field sqrt_ (fun(self: any): sh.Tensor) `sqrt`, in place.
---@field square (fun(self: any): sh.Tensor) The square.
---@field square_ (fun(self: any): sh.Tensor) `square`, in place.
---@field squeeze (fun(self: any, dim?: integer|integer[]|by_name.Tensor.squeeze): sh.Tensor) Removes the dimensions of size 1 among dim, or among all by default.
---@field squeeze (fun(self: any, ...: integer): sh.Tensor)
---@field squeeze (fun(self: any, size1: integer, size2: integer, options: by_name.Tensor.squeeze): sh.Tensor)
---@field squeeze (fun(self: any, size1: integer, size2: integer, size3: integer, options: by_name.Tensor.squeeze): sh.Tensor)
---@field squeeze (fun(self: any, size1: integer, size2: integer, size3: integer, size4: integer, options: by_name.Tensor.squeeze): sh.Tensor)
---@field std (fun(self: any, dim?: integer|integer[]|by_name.Tensor.std, unbiased?: boolean|by_name.Tensor.std, keepdim?: boolean|by_name.Tensor.std, correction?: number|by_name.Tensor.std): sh.Tensor) The standard deviation, with the arguments of `var`. `std(dim?, unbiased = true, keepdim = false, correction?)`
---@field stride (fun(self: any, dim?: integer): any) The strides in elements, or the stride of one dimension.
---@field sub (fun(self: any, other: sh.Tensor|number|boolean, alpha?: number|by_name.Tensor.sub): sh.Tensor) input - alpha * other. `sub(other, alpha = 1)`
---@field sub_ (fun(self: any, other: sh.Tensor|number|boolean, alpha?: number|by_name.Tensor.sub_): sh.Tensor) `sub`, in place. `sub_(other, alpha = 1)`
---@field subtract (fun(self: any, other: sh.Tensor|number|boolean, alpha?: number|by_name.Tensor.subtract): sh.Tensor) Another name for `sub`. `subtract(other, alpha = 1)`
---@field sum (fun(self: any, dim?: integer|integer[]|by_name.Tensor.sum, keepdim?: boolean|by_name.Tensor.sum): sh.Tensor) The sum of the elements, over all or some dimensions. `sum(dim?, keepdim = false)`
---@field swapaxes (fun(self: any, dim0: integer, dim1: integer): sh.Tensor) Another name for `transpose`.
---@field t (fun(self: any): sh.Tensor) The transpose of a matrix. Vectors and scalars are unchanged.
---@field take (fun(self: any, index: sh.Tensor): sh.Tensor) The elements at these row-major indices, in the shape of `index`.
---@field tan (fun(self: any): sh.Tensor) The tangent.
---@field tan_ (fun(self: any): sh.Tensor) `tan`, in place.
---@field tanh (fun(self: any): sh.Tensor) The hyperbolic tangent.
---@field tanh_ (fun(self: any): sh.Tensor) `tanh`, in place.
---@field tile (fun(self: any, dims: integer|integer[]): sh.Tensor) Repeats the entire tensor along its last dimensions.
---@field tile (fun(self: any, ...: integer): sh.Tensor)
---@field to (fun(self: any, dtype: string): sh.Tensor) Converts to another type; a view if the type is the same.
---@field to_dense (fun(self: any): sh.Tensor) Returns the tensor itself, so that dense and sparse tensors can be handled alike.
---@field to_sparse (fun(self: any): sh.SparseTensor) The elements that are not zero, with their positions.
---@field tolist (fun(self: any): any) The elements, as nested arrays.
---@field topk (fun(self: any, k: integer, dim?: integer|by_name.Tensor.topk, largest?: boolean|by_name.Tensor.topk, sorted?: boolean|by_name.Tensor.topk): sh.Tensor, sh.Tensor) The `k` largest or smallest values and their indices, always in order. Ties are broken by the lower index. `topk(k, dim = -1, largest = true, sorted = true)`
---@field trace (fun(self: any): sh.Tensor) The sum of a matrix's diagonal.
---@field transpose (fun(self: any, dim0: integer, dim1: integer): sh.Tensor) Swaps two dimensions.
---@field tril (fun(self: any, diagonal?: integer|by_name.Tensor.tril): sh.Tensor) Zeroes each matrix above a diagonal. `tril(diagonal = 0)`
---@field tril_ (fun(self: any, diagonal?: integer|by_name.Tensor.tril_): sh.Tensor) `tril`, in place. `tril_(diagonal = 0)`
---@field triu (fun(self: any, diagonal?: integer|by_name.Tensor.triu): sh.Tensor) Zeroes each matrix below a diagonal. `triu(diagonal = 0)`
---@field triu_ (fun(self: any, diagonal?: integer|by_name.Tensor.triu_): sh.Tensor) `triu`, in place. `triu_(diagonal = 0)`
---@field true_divide (fun(self: any, other: sh.Tensor|number|boolean): sh.Tensor) Another name for `div`.
---@field trunc (fun(self: any): sh.Tensor) Rounds toward zero.
---@field trunc_ (fun(self: any): sh.Tensor) `trunc`, in place.
---@field type_as (fun(self: any, other: sh.Tensor): sh.Tensor) Converts to the type of `other`.
---@field unbind (fun(self: any, dim?: integer|by_name.Tensor.unbind): sh.Tensor[]) A view of each position along a dimension, without that dimension. `unbind(dim = 1)`
---@field unflatten (fun(self: any, dim: integer, sizes: integer|integer[]): sh.Tensor) Splits one dimension into several.
---@field unfold (fun(self: any, dimension: integer, size: integer, step: integer): sh.Tensor) Windows along one dimension, each laid out in a new last dimension.
---@field unfold (fun(self: any, dimension: integer, options: by_name.Tensor.unfold): sh.Tensor)
---@field unfold (fun(self: any, dimension: integer, size: integer, options: by_name.Tensor.unfold): sh.Tensor)
---@field uniform_ (fun(self: any, from?: number, to?: number, generator?: sh.Generator): sh.Tensor) Fills the tensor with numbers drawn uniformly from `from` (0) up to, but not including, `to` (1).
---@field unique (fun(self: any, sorted?: boolean|by_name.Tensor.unique, return_inverse?: boolean|by_name.Tensor.unique, return_counts?: boolean|by_name.Tensor.unique): sh.Tensor, sh.Tensor?, sh.Tensor?) The distinct values, always in order; on request, each element's index among them, and their counts. `unique(sorted = true, return_inverse = false, return_counts = false)`
---@field unsqueeze (fun(self: any, dim: integer): sh.Tensor) Inserts a dimension of size 1.
---@field var (fun(self: any, dim?: integer|integer[]|by_name.Tensor.var, unbiased?: boolean|by_name.Tensor.var, keepdim?: boolean|by_name.Tensor.var, correction?: number|by_name.Tensor.var): sh.Tensor) The variance. The divisor is the count less `correction`, which is 1 unless `unbiased` is false. `var(dim?, unbiased = true, keepdim = false, correction?)`
---@field view (fun(self: any, shape: integer|integer[]): sh.Tensor) The elements in another shape, without copying.
---@field view (fun(self: any, ...: integer): sh.Tensor)
---@field view_as (fun(self: any, other: any): sh.Tensor) The same as `view`, `reshape` or `expand` with the shape of `other`.
---@field where (fun(self: any, condition: sh.Tensor, other: sh.Tensor|number): sh.Tensor) This tensor where the condition holds, and `other` elsewhere.
---@field zero_ (fun(self: any): sh.Tensor) Sets every element to 0.
---@field shape integer[] the size of each dimension; it prints, and compares with `==`
---@field dtype string "float32", "float64", "float16", "bfloat16", "int64", "int32", "int8", "uint8" or "bool"
---@field ndim integer the number of dimensions
---@field T sh.Tensor the dimensions in reverse
---@field mT sh.Tensor the last two dimensions swapped
---@field data sh.Tensor the elements without their history; assigning replaces the elements of a leaf
---@field grad? sh.Tensor the sum of the gradients that `backward` has computed; assigning nil clears it
---@field grad_fn? string the operator that computed this tensor
---@field requires_grad boolean whether gradients flow to it; it can be set on a leaf
---@field is_leaf boolean whether it has no history
---@field is_sparse boolean false
---@field [integer|sh.Tensor|table] sh.Tensor
---@operator add(sh.Tensor|number): sh.Tensor
---@operator sub(sh.Tensor|number): sh.Tensor
---@operator mul(sh.Tensor|number): sh.Tensor
---@operator div(sh.Tensor|number): sh.Tensor
---@operator pow(sh.Tensor|number): sh.Tensor
---@operator unm: sh.Tensor
---@operator len: integer

---A subclass defines `tensor_flatten`, `tensor_unflatten` and `dense`. It overrides an operator with a method of that name, or with `tensor_function(name, ...)`, which applies in any argument position.
---@class sh.TensorSubclass: sh.Tensor
---@field clone (fun(self: any): any) An instance with the same layout, and a copy of the elements.
---@field detach (fun(self: any): any) An instance with the same layout, and no history.
---@field [string] any

---A subclass defines `tensor_flatten`, `tensor_unflatten` and `dense`. It overrides an operator with a method of that name, or with `tensor_function(name, ...)`, which applies in any argument position.
---@class sh.TensorSubclass.class: sh.TensorSubclass
---@field [string] any
---@overload fun(...: any): sh.TensorSubclass

---An array of rows, also indexed by their `name`.
---@class sh.TensorTable: sh.Object

---@class sh.TimingOptions
---@field seconds? number the duration of the measurement; 0.2 by default
---@field batch? integer the batch size; 1 by default

---@class sh.TraceOptions
---@field example? sh.Example required, unless an ONNX file declares the shapes
---@field inline? boolean record the operators inside layers and custom functions; false by default
---@field keep? (fun(module: sh.Module): boolean?) whether to record a module as one node; nil for default
---@field batch_dims? sh.BatchDims required only if the inputs have different batch dimensions

---The metrics of a step or an epoch.
---@class sh.TrainMetrics
---@field epoch integer from 1
---@field step integer counted through the whole run, from 1
---@field loss number of the batch, or the mean of the epoch
---@field lr? number the first group's learning rate in the last step
---@field [string] any fields that `on_epoch` adds

---The options of `sh.train`.
---@class sh.TrainOptions
---@field model sh.Module trained in place; its training flags are restored afterwards
---@field data sh.Loader|sh.Tensor[] a loader, or tensors to shuffle into batches; the last is the target
---@field batch_size? integer for an array of tensors; 128 by default
---@field epochs? integer passes over the data; 1 by default
---@field loss? sh.Loss by default cross-entropy, which requires labels or probabilities as targets
---@field optimizer? sh.Optimizer by default the scheduler's, or else Adam
---@field scheduler? table a scheduler of the learning rate, or of a sparsifier
---@field scheduler_every? "step"|"epoch" the interval; "step" by default, "epoch" for ReduceLROnPlateau
---@field pruner? table a Pruner, or anything with a `step` method; stepped after the optimizer
---@field clip_grad_norm? number the maximum norm of all gradients together
---@field clip_grad_value? number the maximum absolute value of a gradient element
---@field on_step? (fun(metrics: sh.TrainMetrics): any) returns "stop" to end the run
---@field on_epoch? (fun(metrics: sh.TrainMetrics): any) returns "stop" to end the run
---@field checkpoint? string a file to save the run in, and to resume it from if it exists
---@field checkpoint_every? integer an additional save interval, in steps

---Masks the blocks of lowest norm. It ranks the masked weights, so masked blocks rank lowest.
---@class sh.WeightNormSparsifier: sh.BaseSparsifier
---@field norm integer|function 1, 2 or a function from a weight to scores, for tensors without the option

---Masks the blocks of lowest norm. It ranks the masked weights, so masked blocks rank lowest. `WeightNormSparsifier(sparsity_level = 0.5, sparse_block_shape = {1, 4}, zeros_per_block?, norm = 2)`
---@class sh.WeightNormSparsifier.class: sh.WeightNormSparsifier
---@field [string] any
---@overload fun(sparsity_level?: number|by_name.sparsifier.WeightNormSparsifier, sparse_block_shape?: any[]|by_name.sparsifier.WeightNormSparsifier, zeros_per_block?: integer|by_name.sparsifier.WeightNormSparsifier, norm?: integer|function|sh.Module|by_name.sparsifier.WeightNormSparsifier): sh.WeightNormSparsifier

---Average pooling to `output_size`, in which `false` keeps the input's size.
---@class sh.nn.AdaptiveAvgPool1d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Average pooling to `output_size`, in which `false` keeps the input's size.
---@class sh.nn.AdaptiveAvgPool1d.class: sh.nn.AdaptiveAvgPool1d
---@field [string] any
---@overload fun(output_size: integer|any[]): sh.nn.AdaptiveAvgPool1d
---@overload fun(options: by_name.nn.AdaptiveAvgPool1d): sh.nn.AdaptiveAvgPool1d

---Average pooling to `output_size`, in which `false` keeps the input's size.
---@class sh.nn.AdaptiveAvgPool2d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Average pooling to `output_size`, in which `false` keeps the input's size.
---@class sh.nn.AdaptiveAvgPool2d.class: sh.nn.AdaptiveAvgPool2d
---@field [string] any
---@overload fun(output_size: integer|any[]): sh.nn.AdaptiveAvgPool2d
---@overload fun(options: by_name.nn.AdaptiveAvgPool2d): sh.nn.AdaptiveAvgPool2d

---Average pooling to `output_size`, in which `false` keeps the input's size.
---@class sh.nn.AdaptiveAvgPool3d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Average pooling to `output_size`, in which `false` keeps the input's size.
---@class sh.nn.AdaptiveAvgPool3d.class: sh.nn.AdaptiveAvgPool3d
---@field [string] any
---@overload fun(output_size: integer|any[]): sh.nn.AdaptiveAvgPool3d
---@overload fun(options: by_name.nn.AdaptiveAvgPool3d): sh.nn.AdaptiveAvgPool3d

---Max pooling to `output_size`, in which `false` keeps the input's size.
---@class sh.nn.AdaptiveMaxPool1d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Max pooling to `output_size`, in which `false` keeps the input's size. `AdaptiveMaxPool1d(output_size, return_indices = false)`
---@class sh.nn.AdaptiveMaxPool1d.class: sh.nn.AdaptiveMaxPool1d
---@field [string] any
---@overload fun(output_size: integer|any[], return_indices?: boolean|by_name.nn.AdaptiveMaxPool1d): sh.nn.AdaptiveMaxPool1d
---@overload fun(options: by_name.nn.AdaptiveMaxPool1d): sh.nn.AdaptiveMaxPool1d

---Max pooling to `output_size`, in which `false` keeps the input's size.
---@class sh.nn.AdaptiveMaxPool2d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Max pooling to `output_size`, in which `false` keeps the input's size. `AdaptiveMaxPool2d(output_size, return_indices = false)`
---@class sh.nn.AdaptiveMaxPool2d.class: sh.nn.AdaptiveMaxPool2d
---@field [string] any
---@overload fun(output_size: integer|any[], return_indices?: boolean|by_name.nn.AdaptiveMaxPool2d): sh.nn.AdaptiveMaxPool2d
---@overload fun(options: by_name.nn.AdaptiveMaxPool2d): sh.nn.AdaptiveMaxPool2d

---Max pooling to `output_size`, in which `false` keeps the input's size.
---@class sh.nn.AdaptiveMaxPool3d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Max pooling to `output_size`, in which `false` keeps the input's size. `AdaptiveMaxPool3d(output_size, return_indices = false)`
---@class sh.nn.AdaptiveMaxPool3d.class: sh.nn.AdaptiveMaxPool3d
---@field [string] any
---@overload fun(output_size: integer|any[], return_indices?: boolean|by_name.nn.AdaptiveMaxPool3d): sh.nn.AdaptiveMaxPool3d
---@overload fun(options: by_name.nn.AdaptiveMaxPool3d): sh.nn.AdaptiveMaxPool3d

---The mean of each window. `stride` is `kernel_size` by default.
---@class sh.nn.AvgPool1d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The mean of each window. `stride` is `kernel_size` by default. `AvgPool1d(kernel_size, stride?, padding = 0, ceil_mode = false, count_include_pad = true, divisor_override?)`
---@class sh.nn.AvgPool1d.class: sh.nn.AvgPool1d
---@field [string] any
---@overload fun(kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.AvgPool1d, padding?: integer|integer[]|by_name.nn.AvgPool1d, ceil_mode?: boolean|by_name.nn.AvgPool1d, count_include_pad?: boolean|by_name.nn.AvgPool1d, divisor_override?: integer|by_name.nn.AvgPool1d): sh.nn.AvgPool1d
---@overload fun(options: by_name.nn.AvgPool1d): sh.nn.AvgPool1d

---The mean of each window. `stride` is `kernel_size` by default.
---@class sh.nn.AvgPool2d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The mean of each window. `stride` is `kernel_size` by default. `AvgPool2d(kernel_size, stride?, padding = 0, ceil_mode = false, count_include_pad = true, divisor_override?)`
---@class sh.nn.AvgPool2d.class: sh.nn.AvgPool2d
---@field [string] any
---@overload fun(kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.AvgPool2d, padding?: integer|integer[]|by_name.nn.AvgPool2d, ceil_mode?: boolean|by_name.nn.AvgPool2d, count_include_pad?: boolean|by_name.nn.AvgPool2d, divisor_override?: integer|by_name.nn.AvgPool2d): sh.nn.AvgPool2d
---@overload fun(options: by_name.nn.AvgPool2d): sh.nn.AvgPool2d

---The mean of each window. `stride` is `kernel_size` by default.
---@class sh.nn.AvgPool3d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The mean of each window. `stride` is `kernel_size` by default. `AvgPool3d(kernel_size, stride?, padding = 0, ceil_mode = false, count_include_pad = true, divisor_override?)`
---@class sh.nn.AvgPool3d.class: sh.nn.AvgPool3d
---@field [string] any
---@overload fun(kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.AvgPool3d, padding?: integer|integer[]|by_name.nn.AvgPool3d, ceil_mode?: boolean|by_name.nn.AvgPool3d, count_include_pad?: boolean|by_name.nn.AvgPool3d, divisor_override?: integer|by_name.nn.AvgPool3d): sh.nn.AvgPool3d
---@overload fun(options: by_name.nn.AvgPool3d): sh.nn.AvgPool3d

---Binary cross-entropy of probabilities.
---@class sh.nn.BCELoss: sh.Module
---@field forward (fun(self: any, input: any, target: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Binary cross-entropy of probabilities. `BCELoss(weight?, reduction = "mean")`
---@class sh.nn.BCELoss.class: sh.nn.BCELoss
---@field [string] any
---@overload fun(weight?: sh.Tensor|by_name.nn.BCELoss, reduction?: "none"|"mean"|"sum"|by_name.nn.BCELoss): sh.nn.BCELoss

---Binary cross-entropy of logits.
---@class sh.nn.BCEWithLogitsLoss: sh.Module
---@field forward (fun(self: any, input: any, target: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Binary cross-entropy of logits. `BCEWithLogitsLoss(weight?, reduction = "mean", pos_weight?)`
---@class sh.nn.BCEWithLogitsLoss.class: sh.nn.BCEWithLogitsLoss
---@field [string] any
---@overload fun(weight?: sh.Tensor|by_name.nn.BCEWithLogitsLoss, reduction?: "none"|"mean"|"sum"|by_name.nn.BCEWithLogitsLoss, pos_weight?: sh.Tensor|by_name.nn.BCEWithLogitsLoss): sh.nn.BCEWithLogitsLoss

---Normalizes each channel by the batch statistics in training, and by the running statistics in evaluation. With `momentum = false`, those are cumulative averages.
---@class sh.nn.BatchNorm1d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field reset_running_stats (fun(self: any): any) Sets the running mean to 0, the running variance to 1 and `num_batches_tracked` to 0.

---Normalizes each channel by the batch statistics in training, and by the running statistics in evaluation. With `momentum = false`, those are cumulative averages. `BatchNorm1d(num_features, eps = 1e-5, momentum = 0.1, affine = true, track_running_stats = true)`
---@class sh.nn.BatchNorm1d.class: sh.nn.BatchNorm1d
---@field [string] any
---@overload fun(num_features: integer, eps?: number|by_name.nn.BatchNorm1d, momentum?: number|boolean|by_name.nn.BatchNorm1d, affine?: boolean|by_name.nn.BatchNorm1d, track_running_stats?: boolean|by_name.nn.BatchNorm1d): sh.nn.BatchNorm1d
---@overload fun(options: by_name.nn.BatchNorm1d): sh.nn.BatchNorm1d

---Normalizes each channel by the batch statistics in training, and by the running statistics in evaluation. With `momentum = false`, those are cumulative averages.
---@class sh.nn.BatchNorm2d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field reset_running_stats (fun(self: any): any) Sets the running mean to 0, the running variance to 1 and `num_batches_tracked` to 0.

---Normalizes each channel by the batch statistics in training, and by the running statistics in evaluation. With `momentum = false`, those are cumulative averages. `BatchNorm2d(num_features, eps = 1e-5, momentum = 0.1, affine = true, track_running_stats = true)`
---@class sh.nn.BatchNorm2d.class: sh.nn.BatchNorm2d
---@field [string] any
---@overload fun(num_features: integer, eps?: number|by_name.nn.BatchNorm2d, momentum?: number|boolean|by_name.nn.BatchNorm2d, affine?: boolean|by_name.nn.BatchNorm2d, track_running_stats?: boolean|by_name.nn.BatchNorm2d): sh.nn.BatchNorm2d
---@overload fun(options: by_name.nn.BatchNorm2d): sh.nn.BatchNorm2d

---Normalizes each channel by the batch statistics in training, and by the running statistics in evaluation. With `momentum = false`, those are cumulative averages.
---@class sh.nn.BatchNorm3d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field reset_running_stats (fun(self: any): any) Sets the running mean to 0, the running variance to 1 and `num_batches_tracked` to 0.

---Normalizes each channel by the batch statistics in training, and by the running statistics in evaluation. With `momentum = false`, those are cumulative averages. `BatchNorm3d(num_features, eps = 1e-5, momentum = 0.1, affine = true, track_running_stats = true)`
---@class sh.nn.BatchNorm3d.class: sh.nn.BatchNorm3d
---@field [string] any
---@overload fun(num_features: integer, eps?: number|by_name.nn.BatchNorm3d, momentum?: number|boolean|by_name.nn.BatchNorm3d, affine?: boolean|by_name.nn.BatchNorm3d, track_running_stats?: boolean|by_name.nn.BatchNorm3d): sh.nn.BatchNorm3d
---@overload fun(options: by_name.nn.BatchNorm3d): sh.nn.BatchNorm3d

---Pads with `value`.
---@class sh.nn.ConstantPad1d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Pads with `value`.
---@class sh.nn.ConstantPad1d.class: sh.nn.ConstantPad1d
---@field [string] any
---@overload fun(padding: integer|integer[], value: number): sh.nn.ConstantPad1d
---@overload fun(options: by_name.nn.ConstantPad1d): sh.nn.ConstantPad1d
---@overload fun(padding: integer|integer[], options: by_name.nn.ConstantPad1d): sh.nn.ConstantPad1d

---Pads with `value`.
---@class sh.nn.ConstantPad2d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Pads with `value`.
---@class sh.nn.ConstantPad2d.class: sh.nn.ConstantPad2d
---@field [string] any
---@overload fun(padding: integer|integer[], value: number): sh.nn.ConstantPad2d
---@overload fun(options: by_name.nn.ConstantPad2d): sh.nn.ConstantPad2d
---@overload fun(padding: integer|integer[], options: by_name.nn.ConstantPad2d): sh.nn.ConstantPad2d

---Pads with `value`.
---@class sh.nn.ConstantPad3d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Pads with `value`.
---@class sh.nn.ConstantPad3d.class: sh.nn.ConstantPad3d
---@field [string] any
---@overload fun(padding: integer|integer[], value: number): sh.nn.ConstantPad3d
---@overload fun(options: by_name.nn.ConstantPad3d): sh.nn.ConstantPad3d
---@overload fun(padding: integer|integer[], options: by_name.nn.ConstantPad3d): sh.nn.ConstantPad3d

---A convolution over [batch, channels, ...], or over one sample. `padding` may be "same" or "valid".
---@class sh.nn.Conv1d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---A convolution over [batch, channels, ...], or over one sample. `padding` may be "same" or "valid". `Conv1d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true, padding_mode = "zeros")`
---@class sh.nn.Conv1d.class: sh.nn.Conv1d
---@field [string] any
---@overload fun(in_channels: integer, out_channels: integer, kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.Conv1d, padding?: integer|integer[]|string|by_name.nn.Conv1d, dilation?: integer|integer[]|by_name.nn.Conv1d, groups?: integer|by_name.nn.Conv1d, bias?: boolean|by_name.nn.Conv1d, padding_mode?: "zeros"|"reflect"|"replicate"|"circular"|by_name.nn.Conv1d): sh.nn.Conv1d
---@overload fun(options: by_name.nn.Conv1d): sh.nn.Conv1d
---@overload fun(in_channels: integer, options: by_name.nn.Conv1d): sh.nn.Conv1d
---@overload fun(in_channels: integer, out_channels: integer, options: by_name.nn.Conv1d): sh.nn.Conv1d

---A convolution over [batch, channels, ...], or over one sample. `padding` may be "same" or "valid".
---@class sh.nn.Conv2d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---A convolution over [batch, channels, ...], or over one sample. `padding` may be "same" or "valid". `Conv2d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true, padding_mode = "zeros")`
---@class sh.nn.Conv2d.class: sh.nn.Conv2d
---@field [string] any
---@overload fun(in_channels: integer, out_channels: integer, kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.Conv2d, padding?: integer|integer[]|string|by_name.nn.Conv2d, dilation?: integer|integer[]|by_name.nn.Conv2d, groups?: integer|by_name.nn.Conv2d, bias?: boolean|by_name.nn.Conv2d, padding_mode?: "zeros"|"reflect"|"replicate"|"circular"|by_name.nn.Conv2d): sh.nn.Conv2d
---@overload fun(options: by_name.nn.Conv2d): sh.nn.Conv2d
---@overload fun(in_channels: integer, options: by_name.nn.Conv2d): sh.nn.Conv2d
---@overload fun(in_channels: integer, out_channels: integer, options: by_name.nn.Conv2d): sh.nn.Conv2d

---A convolution over [batch, channels, ...], or over one sample. `padding` may be "same" or "valid".
---@class sh.nn.Conv3d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---A convolution over [batch, channels, ...], or over one sample. `padding` may be "same" or "valid". `Conv3d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true, padding_mode = "zeros")`
---@class sh.nn.Conv3d.class: sh.nn.Conv3d
---@field [string] any
---@overload fun(in_channels: integer, out_channels: integer, kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.Conv3d, padding?: integer|integer[]|string|by_name.nn.Conv3d, dilation?: integer|integer[]|by_name.nn.Conv3d, groups?: integer|by_name.nn.Conv3d, bias?: boolean|by_name.nn.Conv3d, padding_mode?: "zeros"|"reflect"|"replicate"|"circular"|by_name.nn.Conv3d): sh.nn.Conv3d
---@overload fun(options: by_name.nn.Conv3d): sh.nn.Conv3d
---@overload fun(in_channels: integer, options: by_name.nn.Conv3d): sh.nn.Conv3d
---@overload fun(in_channels: integer, out_channels: integer, options: by_name.nn.Conv3d): sh.nn.Conv3d

---A transposed convolution: each input contributes to a window of outputs.
---@class sh.nn.ConvTranspose1d: sh.Module
---@field forward (fun(self: any, input: sh.Tensor, output_size?: integer[]): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---A transposed convolution: each input contributes to a window of outputs. `ConvTranspose1d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, output_padding = 0, groups = 1, bias = true, dilation = 1, padding_mode = "zeros")`
---@class sh.nn.ConvTranspose1d.class: sh.nn.ConvTranspose1d
---@field [string] any
---@overload fun(in_channels: integer, out_channels: integer, kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.ConvTranspose1d, padding?: integer|integer[]|by_name.nn.ConvTranspose1d, output_padding?: integer|integer[]|by_name.nn.ConvTranspose1d, groups?: integer|by_name.nn.ConvTranspose1d, bias?: boolean|by_name.nn.ConvTranspose1d, dilation?: integer|integer[]|by_name.nn.ConvTranspose1d, padding_mode?: "zeros"|by_name.nn.ConvTranspose1d): sh.nn.ConvTranspose1d
---@overload fun(options: by_name.nn.ConvTranspose1d): sh.nn.ConvTranspose1d
---@overload fun(in_channels: integer, options: by_name.nn.ConvTranspose1d): sh.nn.ConvTranspose1d
---@overload fun(in_channels: integer, out_channels: integer, options: by_name.nn.ConvTranspose1d): sh.nn.ConvTranspose1d

---A transposed convolution: each input contributes to a window of outputs.
---@class sh.nn.ConvTranspose2d: sh.Module
---@field forward (fun(self: any, input: sh.Tensor, output_size?: integer[]): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---A transposed convolution: each input contributes to a window of outputs. `ConvTranspose2d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, output_padding = 0, groups = 1, bias = true, dilation = 1, padding_mode = "zeros")`
---@class sh.nn.ConvTranspose2d.class: sh.nn.ConvTranspose2d
---@field [string] any
---@overload fun(in_channels: integer, out_channels: integer, kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.ConvTranspose2d, padding?: integer|integer[]|by_name.nn.ConvTranspose2d, output_padding?: integer|integer[]|by_name.nn.ConvTranspose2d, groups?: integer|by_name.nn.ConvTranspose2d, bias?: boolean|by_name.nn.ConvTranspose2d, dilation?: integer|integer[]|by_name.nn.ConvTranspose2d, padding_mode?: "zeros"|by_name.nn.ConvTranspose2d): sh.nn.ConvTranspose2d
---@overload fun(options: by_name.nn.ConvTranspose2d): sh.nn.ConvTranspose2d
---@overload fun(in_channels: integer, options: by_name.nn.ConvTranspose2d): sh.nn.ConvTranspose2d
---@overload fun(in_channels: integer, out_channels: integer, options: by_name.nn.ConvTranspose2d): sh.nn.ConvTranspose2d

---A transposed convolution: each input contributes to a window of outputs.
---@class sh.nn.ConvTranspose3d: sh.Module
---@field forward (fun(self: any, input: sh.Tensor, output_size?: integer[]): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---A transposed convolution: each input contributes to a window of outputs. `ConvTranspose3d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, output_padding = 0, groups = 1, bias = true, dilation = 1, padding_mode = "zeros")`
---@class sh.nn.ConvTranspose3d.class: sh.nn.ConvTranspose3d
---@field [string] any
---@overload fun(in_channels: integer, out_channels: integer, kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.ConvTranspose3d, padding?: integer|integer[]|by_name.nn.ConvTranspose3d, output_padding?: integer|integer[]|by_name.nn.ConvTranspose3d, groups?: integer|by_name.nn.ConvTranspose3d, bias?: boolean|by_name.nn.ConvTranspose3d, dilation?: integer|integer[]|by_name.nn.ConvTranspose3d, padding_mode?: "zeros"|by_name.nn.ConvTranspose3d): sh.nn.ConvTranspose3d
---@overload fun(options: by_name.nn.ConvTranspose3d): sh.nn.ConvTranspose3d
---@overload fun(in_channels: integer, options: by_name.nn.ConvTranspose3d): sh.nn.ConvTranspose3d
---@overload fun(in_channels: integer, out_channels: integer, options: by_name.nn.ConvTranspose3d): sh.nn.ConvTranspose3d

---The cosine of the angle between two tensors along `dim`.
---@class sh.nn.CosineSimilarity: sh.Module
---@field forward (fun(self: any, x1: sh.Tensor, x2: sh.Tensor): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The cosine of the angle between two tensors along `dim`. `CosineSimilarity(dim = 2, eps = 1e-8)`
---@class sh.nn.CosineSimilarity.class: sh.nn.CosineSimilarity
---@field [string] any
---@overload fun(dim?: integer|by_name.nn.CosineSimilarity, eps?: number|by_name.nn.CosineSimilarity): sh.nn.CosineSimilarity

---Cross-entropy between logits, with classes along dimension 2, and labels or probabilities.
---@class sh.nn.CrossEntropyLoss: sh.Module
---@field forward (fun(self: any, input: any, target: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Cross-entropy between logits, with classes along dimension 2, and labels or probabilities. `CrossEntropyLoss(weight?, ignore_index = -100, reduction = "mean", label_smoothing = 0)`
---@class sh.nn.CrossEntropyLoss.class: sh.nn.CrossEntropyLoss
---@field [string] any
---@overload fun(weight?: sh.Tensor|by_name.nn.CrossEntropyLoss, ignore_index?: integer|by_name.nn.CrossEntropyLoss, reduction?: "none"|"mean"|"sum"|by_name.nn.CrossEntropyLoss, label_smoothing?: number|by_name.nn.CrossEntropyLoss): sh.nn.CrossEntropyLoss

---In training, zeroes each element with probability `p`, and scales up the rest.
---@class sh.nn.Dropout: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---In training, zeroes each element with probability `p`, and scales up the rest. `Dropout(p = 0.5, inplace = false)`
---@class sh.nn.Dropout.class: sh.nn.Dropout
---@field [string] any
---@overload fun(p?: number|by_name.nn.Dropout, inplace?: boolean|by_name.nn.Dropout): sh.nn.Dropout

---As `Dropout`, but zeroes entire channels.
---@class sh.nn.Dropout1d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---As `Dropout`, but zeroes entire channels. `Dropout1d(p = 0.5, inplace = false)`
---@class sh.nn.Dropout1d.class: sh.nn.Dropout1d
---@field [string] any
---@overload fun(p?: number|by_name.nn.Dropout1d, inplace?: boolean|by_name.nn.Dropout1d): sh.nn.Dropout1d

---As `Dropout`, but zeroes entire channels.
---@class sh.nn.Dropout2d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---As `Dropout`, but zeroes entire channels. `Dropout2d(p = 0.5, inplace = false)`
---@class sh.nn.Dropout2d.class: sh.nn.Dropout2d
---@field [string] any
---@overload fun(p?: number|by_name.nn.Dropout2d, inplace?: boolean|by_name.nn.Dropout2d): sh.nn.Dropout2d

---As `Dropout`, but zeroes entire channels.
---@class sh.nn.Dropout3d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---As `Dropout`, but zeroes entire channels. `Dropout3d(p = 0.5, inplace = false)`
---@class sh.nn.Dropout3d.class: sh.nn.Dropout3d
---@field [string] any
---@overload fun(p?: number|by_name.nn.Dropout3d, inplace?: boolean|by_name.nn.Dropout3d): sh.nn.Dropout3d

---x above 0, and `alpha` times (exp(x) - 1) below.
---@class sh.nn.ELU: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---x above 0, and `alpha` times (exp(x) - 1) below. `ELU(alpha = 1, inplace = false)`
---@class sh.nn.ELU.class: sh.nn.ELU
---@field [string] any
---@overload fun(alpha?: number|by_name.nn.ELU, inplace?: boolean|by_name.nn.ELU): sh.nn.ELU

---A lookup table of vectors, indexed from 0. Gradients are always dense, so `sparse = true` only warns.
---@class sh.nn.Embedding: sh.Module
---@field forward (fun(self: any, input: sh.Tensor): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field from_pretrained (fun(embeddings: sh.Tensor, freeze?: boolean|by_name.nn.Embedding.from_pretrained, padding_idx?: integer|by_name.nn.Embedding.from_pretrained, max_norm?: number|by_name.nn.Embedding.from_pretrained, norm_type?: number|by_name.nn.Embedding.from_pretrained, scale_grad_by_freq?: boolean|by_name.nn.Embedding.from_pretrained, sparse?: boolean|by_name.nn.Embedding.from_pretrained): sh.Module) Creates a layer with a copy of `embeddings`, which is frozen by default. `from_pretrained(embeddings, freeze = true, padding_idx?, max_norm?, norm_type = 2, scale_grad_by_freq = false, sparse = false)`

---A lookup table of vectors, indexed from 0. Gradients are always dense, so `sparse = true` only warns. `Embedding(num_embeddings, embedding_dim, padding_idx?, max_norm?, norm_type = 2, scale_grad_by_freq = false, sparse = false)`
---@class sh.nn.Embedding.class: sh.nn.Embedding
---@field [string] any
---@overload fun(num_embeddings: integer, embedding_dim: integer, padding_idx?: integer|by_name.nn.Embedding, max_norm?: number|by_name.nn.Embedding, norm_type?: number|by_name.nn.Embedding, scale_grad_by_freq?: boolean|by_name.nn.Embedding, sparse?: boolean|by_name.nn.Embedding): sh.nn.Embedding
---@overload fun(options: by_name.nn.Embedding): sh.nn.Embedding
---@overload fun(num_embeddings: integer, options: by_name.nn.Embedding): sh.nn.Embedding

---Looks up bags of indices, and returns the sum, mean or maximum of each bag's vectors.
---@class sh.nn.EmbeddingBag: sh.Module
---@field forward (fun(self: any, input: sh.Tensor, offsets?: sh.Tensor|by_name.nn.EmbeddingBag.forward, per_sample_weights?: sh.Tensor|by_name.nn.EmbeddingBag.forward): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field from_pretrained (fun(embeddings: sh.Tensor, freeze?: boolean|by_name.nn.EmbeddingBag.from_pretrained, max_norm?: number|by_name.nn.EmbeddingBag.from_pretrained, norm_type?: number|by_name.nn.EmbeddingBag.from_pretrained, scale_grad_by_freq?: boolean|by_name.nn.EmbeddingBag.from_pretrained, mode?: "sum"|"mean"|"max"|by_name.nn.EmbeddingBag.from_pretrained, sparse?: boolean|by_name.nn.EmbeddingBag.from_pretrained, include_last_offset?: boolean|by_name.nn.EmbeddingBag.from_pretrained, padding_idx?: integer|by_name.nn.EmbeddingBag.from_pretrained): sh.Module) Creates a layer with a copy of `embeddings`, which is frozen by default. `from_pretrained(embeddings, freeze = true, max_norm?, norm_type = 2, scale_grad_by_freq = false, mode = "mean", sparse = false, include_last_offset = false, padding_idx?)`

---Looks up bags of indices, and returns the sum, mean or maximum of each bag's vectors. `EmbeddingBag(num_embeddings, embedding_dim, max_norm?, norm_type = 2, scale_grad_by_freq = false, mode = "mean", sparse = false, include_last_offset = false, padding_idx?)`
---@class sh.nn.EmbeddingBag.class: sh.nn.EmbeddingBag
---@field [string] any
---@overload fun(num_embeddings: integer, embedding_dim: integer, max_norm?: number|by_name.nn.EmbeddingBag, norm_type?: number|by_name.nn.EmbeddingBag, scale_grad_by_freq?: boolean|by_name.nn.EmbeddingBag, mode?: "sum"|"mean"|"max"|by_name.nn.EmbeddingBag, sparse?: boolean|by_name.nn.EmbeddingBag, include_last_offset?: boolean|by_name.nn.EmbeddingBag, padding_idx?: integer|by_name.nn.EmbeddingBag): sh.nn.EmbeddingBag
---@overload fun(options: by_name.nn.EmbeddingBag): sh.nn.EmbeddingBag
---@overload fun(num_embeddings: integer, options: by_name.nn.EmbeddingBag): sh.nn.EmbeddingBag

---Flattens the dimensions from `start_dim` to `end_dim`.
---@class sh.nn.Flatten: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Flattens the dimensions from `start_dim` to `end_dim`. `Flatten(start_dim = 2, end_dim = -1)`
---@class sh.nn.Flatten.class: sh.nn.Flatten
---@field [string] any
---@overload fun(start_dim?: integer|by_name.nn.Flatten, end_dim?: integer|by_name.nn.Flatten): sh.nn.Flatten

---x times the standard normal CDF of x, exact or approximated with tanh.
---@class sh.nn.GELU: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---x times the standard normal CDF of x, exact or approximated with tanh. `GELU(approximate = "none")`
---@class sh.nn.GELU.class: sh.nn.GELU
---@field [string] any
---@overload fun(approximate?: "none"|"tanh"|by_name.nn.GELU): sh.nn.GELU

---The first half along `dim`, times the sigmoid of the second.
---@class sh.nn.GLU: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The first half along `dim`, times the sigmoid of the second. `GLU(dim = -1)`
---@class sh.nn.GLU.class: sh.nn.GLU
---@field [string] any
---@overload fun(dim?: integer|by_name.nn.GLU): sh.nn.GLU

---A stack of gated recurrent units over a whole sequence. The gates are reset, update and new.
---@class sh.nn.GRU: sh.Module
---@field flat_weight_names (fun(self: any): string[]) The keys of the weights and biases, in PyTorch's order.
---@field flat_weights (fun(self: any): sh.Tensor[]) The effective weights and biases, in the order of `flat_weight_names`.
---@field flatten_parameters (fun(self: any): any) Packs the weights now instead of on the next call. Calling it is optional.
---@field forward (fun(self: any, input: any, hx?: sh.Tensor|any[]|by_name.nn.GRU.forward, lengths?: sh.Tensor|integer|integer[]|by_name.nn.GRU.forward): sh.Tensor|sh.PackedSequence, sh.Tensor|sh.Tensor[]) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---A stack of gated recurrent units over a whole sequence. The gates are reset, update and new. `GRU(input_size, hidden_size, num_layers = 1, bias = true, batch_first = false, dropout = 0, bidirectional = false, linear_before_reset = true, reverse = false)`
---@class sh.nn.GRU.class: sh.nn.GRU
---@field [string] any
---@overload fun(input_size: integer, hidden_size: integer, num_layers?: integer|by_name.nn.GRU, bias?: boolean|by_name.nn.GRU, batch_first?: boolean|by_name.nn.GRU, dropout?: number|by_name.nn.GRU, bidirectional?: boolean|by_name.nn.GRU, linear_before_reset?: boolean|by_name.nn.GRU, reverse?: boolean|by_name.nn.GRU): sh.nn.GRU
---@overload fun(options: by_name.nn.GRU): sh.nn.GRU
---@overload fun(input_size: integer, options: by_name.nn.GRU): sh.nn.GRU

---One step of a GRU.
---@class sh.nn.GRUCell: sh.Module
---@field flat_weight_names (fun(self: any): string[]) The keys of the weights and biases, in PyTorch's order.
---@field flat_weights (fun(self: any): sh.Tensor[]) The effective weights and biases, in the order of `flat_weight_names`.
---@field flatten_parameters (fun(self: any): any) Packs the weights now instead of on the next call. Calling it is optional.
---@field forward (fun(self: any, input: sh.Tensor, hx?: sh.Tensor|any[]|by_name.nn.GRUCell.forward): ...: sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---One step of a GRU. `GRUCell(input_size, hidden_size, bias = true, linear_before_reset = true)`
---@class sh.nn.GRUCell.class: sh.nn.GRUCell
---@field [string] any
---@overload fun(input_size: integer, hidden_size: integer, bias?: boolean|by_name.nn.GRUCell, linear_before_reset?: boolean|by_name.nn.GRUCell): sh.nn.GRUCell
---@overload fun(options: by_name.nn.GRUCell): sh.nn.GRUCell
---@overload fun(input_size: integer, options: by_name.nn.GRUCell): sh.nn.GRUCell

---Normalizes each group of channels of each sample, then scales and shifts each channel.
---@class sh.nn.GroupNorm: sh.Module
---@field forward (fun(self: any, input: sh.Tensor): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Normalizes each group of channels of each sample, then scales and shifts each channel. `GroupNorm(num_groups, num_channels, eps = 1e-5, affine = true)`
---@class sh.nn.GroupNorm.class: sh.nn.GroupNorm
---@field [string] any
---@overload fun(num_groups: integer, num_channels: integer, eps?: number|by_name.nn.GroupNorm, affine?: boolean|by_name.nn.GroupNorm): sh.nn.GroupNorm
---@overload fun(options: by_name.nn.GroupNorm): sh.nn.GroupNorm
---@overload fun(num_groups: integer, options: by_name.nn.GroupNorm): sh.nn.GroupNorm

---x / 6 + 1 / 2, clamped between 0 and 1.
---@class sh.nn.Hardsigmoid: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---x / 6 + 1 / 2, clamped between 0 and 1. `Hardsigmoid(inplace = false)`
---@class sh.nn.Hardsigmoid.class: sh.nn.Hardsigmoid
---@field [string] any
---@overload fun(inplace?: boolean|by_name.nn.Hardsigmoid): sh.nn.Hardsigmoid

---x times hardsigmoid(x).
---@class sh.nn.Hardswish: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---x times hardsigmoid(x). `Hardswish(inplace = false)`
---@class sh.nn.Hardswish.class: sh.nn.Hardswish
---@field [string] any
---@overload fun(inplace?: boolean|by_name.nn.Hardswish): sh.nn.Hardswish

---Clamps between `min_val` and `max_val`.
---@class sh.nn.Hardtanh: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Clamps between `min_val` and `max_val`. `Hardtanh(min_val = -1, max_val = 1, inplace = false)`
---@class sh.nn.Hardtanh.class: sh.nn.Hardtanh
---@field [string] any
---@overload fun(min_val?: number|by_name.nn.Hardtanh, max_val?: number|by_name.nn.Hardtanh, inplace?: boolean|by_name.nn.Hardtanh): sh.nn.Hardtanh

---Half the squared difference up to `delta`, and linear above it.
---@class sh.nn.HuberLoss: sh.Module
---@field forward (fun(self: any, input: any, target: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Half the squared difference up to `delta`, and linear above it. `HuberLoss(reduction = "mean", delta = 1)`
---@class sh.nn.HuberLoss.class: sh.nn.HuberLoss
---@field [string] any
---@overload fun(reduction?: "none"|"mean"|"sum"|by_name.nn.HuberLoss, delta?: number|by_name.nn.HuberLoss): sh.nn.HuberLoss

---Returns its inputs.
---@class sh.nn.Identity: sh.Module
---@field forward (fun(self: any, ...: any): ...: any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Returns its inputs.
---@class sh.nn.Identity.class: sh.nn.Identity
---@field [string] any
---@overload fun(): sh.nn.Identity

---Normalizes each channel of each sample by its own statistics.
---@class sh.nn.InstanceNorm1d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field reset_running_stats (fun(self: any): any) Sets the running mean to 0, the running variance to 1 and `num_batches_tracked` to 0.

---Normalizes each channel of each sample by its own statistics. `InstanceNorm1d(num_features, eps = 1e-5, momentum = 0.1, affine = false, track_running_stats = false)`
---@class sh.nn.InstanceNorm1d.class: sh.nn.InstanceNorm1d
---@field [string] any
---@overload fun(num_features: integer, eps?: number|by_name.nn.InstanceNorm1d, momentum?: number|boolean|by_name.nn.InstanceNorm1d, affine?: boolean|by_name.nn.InstanceNorm1d, track_running_stats?: boolean|by_name.nn.InstanceNorm1d): sh.nn.InstanceNorm1d
---@overload fun(options: by_name.nn.InstanceNorm1d): sh.nn.InstanceNorm1d

---Normalizes each channel of each sample by its own statistics.
---@class sh.nn.InstanceNorm2d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field reset_running_stats (fun(self: any): any) Sets the running mean to 0, the running variance to 1 and `num_batches_tracked` to 0.

---Normalizes each channel of each sample by its own statistics. `InstanceNorm2d(num_features, eps = 1e-5, momentum = 0.1, affine = false, track_running_stats = false)`
---@class sh.nn.InstanceNorm2d.class: sh.nn.InstanceNorm2d
---@field [string] any
---@overload fun(num_features: integer, eps?: number|by_name.nn.InstanceNorm2d, momentum?: number|boolean|by_name.nn.InstanceNorm2d, affine?: boolean|by_name.nn.InstanceNorm2d, track_running_stats?: boolean|by_name.nn.InstanceNorm2d): sh.nn.InstanceNorm2d
---@overload fun(options: by_name.nn.InstanceNorm2d): sh.nn.InstanceNorm2d

---Normalizes each channel of each sample by its own statistics.
---@class sh.nn.InstanceNorm3d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field reset_running_stats (fun(self: any): any) Sets the running mean to 0, the running variance to 1 and `num_batches_tracked` to 0.

---Normalizes each channel of each sample by its own statistics. `InstanceNorm3d(num_features, eps = 1e-5, momentum = 0.1, affine = false, track_running_stats = false)`
---@class sh.nn.InstanceNorm3d.class: sh.nn.InstanceNorm3d
---@field [string] any
---@overload fun(num_features: integer, eps?: number|by_name.nn.InstanceNorm3d, momentum?: number|boolean|by_name.nn.InstanceNorm3d, affine?: boolean|by_name.nn.InstanceNorm3d, track_running_stats?: boolean|by_name.nn.InstanceNorm3d): sh.nn.InstanceNorm3d
---@overload fun(options: by_name.nn.InstanceNorm3d): sh.nn.InstanceNorm3d

---The Kullback-Leibler divergence of a target distribution from log-probabilities.
---@class sh.nn.KLDivLoss: sh.Module
---@field forward (fun(self: any, input: any, target: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The Kullback-Leibler divergence of a target distribution from log-probabilities. `KLDivLoss(reduction = "mean", log_target = false)`
---@class sh.nn.KLDivLoss.class: sh.nn.KLDivLoss
---@field [string] any
---@overload fun(reduction?: "none"|"mean"|"sum"|"batchmean"|by_name.nn.KLDivLoss, log_target?: boolean|by_name.nn.KLDivLoss): sh.nn.KLDivLoss

---The absolute difference.
---@class sh.nn.L1Loss: sh.Module
---@field forward (fun(self: any, input: any, target: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The absolute difference. `L1Loss(reduction = "mean")`
---@class sh.nn.L1Loss.class: sh.nn.L1Loss
---@field [string] any
---@overload fun(reduction?: "none"|"mean"|"sum"|by_name.nn.L1Loss): sh.nn.L1Loss

---A stack of LSTM layers over a whole sequence. The gates are input, forget, cell and output.
---@class sh.nn.LSTM: sh.Module
---@field flat_weight_names (fun(self: any): string[]) The keys of the weights and biases, in PyTorch's order.
---@field flat_weights (fun(self: any): sh.Tensor[]) The effective weights and biases, in the order of `flat_weight_names`.
---@field flatten_parameters (fun(self: any): any) Packs the weights now instead of on the next call. Calling it is optional.
---@field forward (fun(self: any, input: any, hx?: sh.Tensor|any[]|by_name.nn.LSTM.forward, lengths?: sh.Tensor|integer|integer[]|by_name.nn.LSTM.forward): sh.Tensor|sh.PackedSequence, sh.Tensor|sh.Tensor[]) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---A stack of LSTM layers over a whole sequence. The gates are input, forget, cell and output. `LSTM(input_size, hidden_size, num_layers = 1, bias = true, batch_first = false, dropout = 0, bidirectional = false, proj_size = 0, reverse = false)`
---@class sh.nn.LSTM.class: sh.nn.LSTM
---@field [string] any
---@overload fun(input_size: integer, hidden_size: integer, num_layers?: integer|by_name.nn.LSTM, bias?: boolean|by_name.nn.LSTM, batch_first?: boolean|by_name.nn.LSTM, dropout?: number|by_name.nn.LSTM, bidirectional?: boolean|by_name.nn.LSTM, proj_size?: integer|by_name.nn.LSTM, reverse?: boolean|by_name.nn.LSTM): sh.nn.LSTM
---@overload fun(options: by_name.nn.LSTM): sh.nn.LSTM
---@overload fun(input_size: integer, options: by_name.nn.LSTM): sh.nn.LSTM

---One step of an LSTM.
---@class sh.nn.LSTMCell: sh.Module
---@field flat_weight_names (fun(self: any): string[]) The keys of the weights and biases, in PyTorch's order.
---@field flat_weights (fun(self: any): sh.Tensor[]) The effective weights and biases, in the order of `flat_weight_names`.
---@field flatten_parameters (fun(self: any): any) Packs the weights now instead of on the next call. Calling it is optional.
---@field forward (fun(self: any, input: sh.Tensor, hx?: sh.Tensor|any[]|by_name.nn.LSTMCell.forward): ...: sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---One step of an LSTM. `LSTMCell(input_size, hidden_size, bias = true)`
---@class sh.nn.LSTMCell.class: sh.nn.LSTMCell
---@field [string] any
---@overload fun(input_size: integer, hidden_size: integer, bias?: boolean|by_name.nn.LSTMCell): sh.nn.LSTMCell
---@overload fun(options: by_name.nn.LSTMCell): sh.nn.LSTMCell
---@overload fun(input_size: integer, options: by_name.nn.LSTMCell): sh.nn.LSTMCell

---Normalizes over the trailing dimensions, then scales and shifts each element.
---@class sh.nn.LayerNorm: sh.Module
---@field forward (fun(self: any, input: sh.Tensor): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Normalizes over the trailing dimensions, then scales and shifts each element. `LayerNorm(normalized_shape, eps = 1e-5, elementwise_affine = true, bias = true)`
---@class sh.nn.LayerNorm.class: sh.nn.LayerNorm
---@field [string] any
---@overload fun(normalized_shape: integer|integer[], eps?: number|by_name.nn.LayerNorm, elementwise_affine?: boolean|by_name.nn.LayerNorm, bias?: boolean|by_name.nn.LayerNorm): sh.nn.LayerNorm
---@overload fun(options: by_name.nn.LayerNorm): sh.nn.LayerNorm

---x above 0, and `negative_slope` times x below.
---@class sh.nn.LeakyReLU: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---x above 0, and `negative_slope` times x below. `LeakyReLU(negative_slope = 0.01, inplace = false)`
---@class sh.nn.LeakyReLU.class: sh.nn.LeakyReLU
---@field [string] any
---@overload fun(negative_slope?: number|by_name.nn.LeakyReLU, inplace?: boolean|by_name.nn.LeakyReLU): sh.nn.LeakyReLU

---The input times the transposed `weight`, plus `bias`.
---@class sh.nn.Linear: sh.Module
---@field forward (fun(self: any, input: sh.Tensor): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The input times the transposed `weight`, plus `bias`. `Linear(in_features, out_features, bias = true)`
---@class sh.nn.Linear.class: sh.nn.Linear
---@field [string] any
---@overload fun(in_features: integer, out_features: integer, bias?: boolean|by_name.nn.Linear): sh.nn.Linear
---@overload fun(options: by_name.nn.Linear): sh.nn.Linear
---@overload fun(in_features: integer, options: by_name.nn.Linear): sh.nn.Linear

---The logarithm of sigmoid(x).
---@class sh.nn.LogSigmoid: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The logarithm of sigmoid(x).
---@class sh.nn.LogSigmoid.class: sh.nn.LogSigmoid
---@field [string] any
---@overload fun(): sh.nn.LogSigmoid

---The logarithm of the softmax along `dim`.
---@class sh.nn.LogSoftmax: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The logarithm of the softmax along `dim`.
---@class sh.nn.LogSoftmax.class: sh.nn.LogSoftmax
---@field [string] any
---@overload fun(dim: integer): sh.nn.LogSoftmax
---@overload fun(options: by_name.nn.LogSoftmax): sh.nn.LogSoftmax

---The squared difference.
---@class sh.nn.MSELoss: sh.Module
---@field forward (fun(self: any, input: any, target: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The squared difference. `MSELoss(reduction = "mean")`
---@class sh.nn.MSELoss.class: sh.nn.MSELoss
---@field [string] any
---@overload fun(reduction?: "none"|"mean"|"sum"|by_name.nn.MSELoss): sh.nn.MSELoss

---The maximum of each window. `stride` is `kernel_size` by default.
---@class sh.nn.MaxPool1d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The maximum of each window. `stride` is `kernel_size` by default. `MaxPool1d(kernel_size, stride?, padding = 0, dilation = 1, return_indices = false, ceil_mode = false)`
---@class sh.nn.MaxPool1d.class: sh.nn.MaxPool1d
---@field [string] any
---@overload fun(kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.MaxPool1d, padding?: integer|integer[]|by_name.nn.MaxPool1d, dilation?: integer|integer[]|by_name.nn.MaxPool1d, return_indices?: boolean|by_name.nn.MaxPool1d, ceil_mode?: boolean|by_name.nn.MaxPool1d): sh.nn.MaxPool1d
---@overload fun(options: by_name.nn.MaxPool1d): sh.nn.MaxPool1d

---The maximum of each window. `stride` is `kernel_size` by default.
---@class sh.nn.MaxPool2d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The maximum of each window. `stride` is `kernel_size` by default. `MaxPool2d(kernel_size, stride?, padding = 0, dilation = 1, return_indices = false, ceil_mode = false)`
---@class sh.nn.MaxPool2d.class: sh.nn.MaxPool2d
---@field [string] any
---@overload fun(kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.MaxPool2d, padding?: integer|integer[]|by_name.nn.MaxPool2d, dilation?: integer|integer[]|by_name.nn.MaxPool2d, return_indices?: boolean|by_name.nn.MaxPool2d, ceil_mode?: boolean|by_name.nn.MaxPool2d): sh.nn.MaxPool2d
---@overload fun(options: by_name.nn.MaxPool2d): sh.nn.MaxPool2d

---The maximum of each window. `stride` is `kernel_size` by default.
---@class sh.nn.MaxPool3d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The maximum of each window. `stride` is `kernel_size` by default. `MaxPool3d(kernel_size, stride?, padding = 0, dilation = 1, return_indices = false, ceil_mode = false)`
---@class sh.nn.MaxPool3d.class: sh.nn.MaxPool3d
---@field [string] any
---@overload fun(kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.MaxPool3d, padding?: integer|integer[]|by_name.nn.MaxPool3d, dilation?: integer|integer[]|by_name.nn.MaxPool3d, return_indices?: boolean|by_name.nn.MaxPool3d, ceil_mode?: boolean|by_name.nn.MaxPool3d): sh.nn.MaxPool3d
---@overload fun(options: by_name.nn.MaxPool3d): sh.nn.MaxPool3d

---x times tanh(softplus(x)).
---@class sh.nn.Mish: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---x times tanh(softplus(x)). `Mish(inplace = false)`
---@class sh.nn.Mish.class: sh.nn.Mish
---@field [string] any
---@overload fun(inplace?: boolean|by_name.nn.Mish): sh.nn.Mish

---Modules by name, in insertion order.
---@class sh.nn.ModuleDict: sh.Module
---@field clear (fun(self: any): any) Removes all entries.
---@field items (fun(self: any): (fun(): string?, any)) Returns an iterator over the names and the entries, in order.
---@field keys (fun(self: any): string[]) Returns the names of the children, in order. A module that is registered twice appears under both names.
---@field pop (fun(self: any, name: string): sh.Module|sh.Tensor) Removes an entry, and returns it.
---@field update (fun(self: any, entries: table): any) Adds or replaces entries, from an array of pairs `{name, module}` or from a table by name, sorted by name.
---@field values (fun(self: any): sh.Module[]) Returns the children, in order.

---Modules by name, in insertion order.
---@class sh.nn.ModuleDict.class: sh.nn.ModuleDict
---@field [string] any
---@overload fun(entries?: table): sh.nn.ModuleDict

---Modules by index, for use in a custom `forward`.
---@class sh.nn.ModuleList: sh.Module
---@field append (fun(self: any, child: sh.Module): any) Appends a module.
---@field extend (fun(self: any, children: any): any) On a class, creates a subclass. On an instance, appends an array of modules, or those of another container.
---@field insert (fun(self: any, position: integer, child: sh.Module): any) Inserts a module at `position`, and renumbers the later ones.
---@field pop (fun(self: any, position?: integer): sh.Module) Removes a module, and returns it. The later ones are renumbered.

---Modules by index, for use in a custom `forward`.
---@class sh.nn.ModuleList.class: sh.nn.ModuleList
---@field [string] any
---@overload fun(...: any): sh.nn.ModuleList

---Multi-head attention, with projections of the query, key, value and output.
---@class sh.nn.MultiheadAttention: sh.Module
---@field forward (fun(self: any, query: sh.Tensor, key: sh.Tensor, value: sh.Tensor, key_padding_mask?: sh.Tensor|by_name.nn.MultiheadAttention.forward, need_weights?: boolean|by_name.nn.MultiheadAttention.forward, attn_mask?: sh.Tensor|by_name.nn.MultiheadAttention.forward, average_attn_weights?: boolean|by_name.nn.MultiheadAttention.forward, is_causal?: boolean|by_name.nn.MultiheadAttention.forward): sh.Tensor, sh.Tensor?) Computes attention from the queries to the keys. In a bool mask, true excludes the key. `forward(query, key, value, key_padding_mask?, need_weights = true, attn_mask?, average_attn_weights = true, is_causal = false)`
---@field forward (fun(self: any, query: sh.Tensor, options: by_name.nn.MultiheadAttention.forward): sh.Tensor, sh.Tensor?)
---@field forward (fun(self: any, query: sh.Tensor, key: sh.Tensor, options: by_name.nn.MultiheadAttention.forward): sh.Tensor, sh.Tensor?)

---Multi-head attention, with projections of the query, key, value and output. `MultiheadAttention(embed_dim, num_heads, dropout = 0, bias = true, add_bias_kv = false, add_zero_attn = false, kdim?, vdim?, batch_first = false)`
---@class sh.nn.MultiheadAttention.class: sh.nn.MultiheadAttention
---@field [string] any
---@overload fun(embed_dim: integer, num_heads: integer, dropout?: number|by_name.nn.MultiheadAttention, bias?: boolean|by_name.nn.MultiheadAttention, add_bias_kv?: boolean|by_name.nn.MultiheadAttention, add_zero_attn?: boolean|by_name.nn.MultiheadAttention, kdim?: integer|by_name.nn.MultiheadAttention, vdim?: integer|by_name.nn.MultiheadAttention, batch_first?: boolean|by_name.nn.MultiheadAttention): sh.nn.MultiheadAttention
---@overload fun(options: by_name.nn.MultiheadAttention): sh.nn.MultiheadAttention
---@overload fun(embed_dim: integer, options: by_name.nn.MultiheadAttention): sh.nn.MultiheadAttention

---The negative log-likelihood of each label, from log-probabilities.
---@class sh.nn.NLLLoss: sh.Module
---@field forward (fun(self: any, input: any, target: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The negative log-likelihood of each label, from log-probabilities. `NLLLoss(weight?, ignore_index = -100, reduction = "mean")`
---@class sh.nn.NLLLoss.class: sh.nn.NLLLoss
---@field [string] any
---@overload fun(weight?: sh.Tensor|by_name.nn.NLLLoss, ignore_index?: integer|by_name.nn.NLLLoss, reduction?: "none"|"mean"|"sum"|by_name.nn.NLLLoss): sh.nn.NLLLoss

---x above 0, and a learned slope times x below. The slope is shared, or per channel. The argument `init` is stored in the field `initial_slope`.
---@class sh.nn.PReLU: sh.Module
---@field forward (fun(self: any, input: sh.Tensor): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---x above 0, and a learned slope times x below. The slope is shared, or per channel. The argument `init` is stored in the field `initial_slope`. `PReLU(num_parameters = 1, init = 0.25)`
---@class sh.nn.PReLU.class: sh.nn.PReLU
---@field [string] any
---@overload fun(num_parameters?: integer|by_name.nn.PReLU, init?: number|by_name.nn.PReLU): sh.nn.PReLU

---Parameters by name, in insertion order.
---@class sh.nn.ParameterDict: sh.Module
---@field clear (fun(self: any): any) Removes all entries.
---@field items (fun(self: any): (fun(): string?, any)) Returns an iterator over the names and the entries, in order.
---@field keys (fun(self: any): string[]) Returns the names, in order.
---@field pop (fun(self: any, name: string): sh.Module|sh.Tensor) Removes an entry, and returns it.
---@field update (fun(self: any, entries: table): any) Adds or replaces entries, from an array of pairs `{name, tensor}` or from a table by name, sorted by name. A plain tensor is converted to a parameter.
---@field values (fun(self: any): sh.Tensor[]) Returns the tensors, in order.

---Parameters by name, in insertion order.
---@class sh.nn.ParameterDict.class: sh.nn.ParameterDict
---@field [string] any
---@overload fun(entries?: table): sh.nn.ParameterDict

---Parameters by index.
---@class sh.nn.ParameterList: sh.Module
---@field append (fun(self: any, value: sh.Tensor): any) Appends a tensor.
---@field extend (fun(self: any, values: any): any) On the class, creates a subclass. On an instance, appends an array of tensors.

---Parameters by index.
---@class sh.nn.ParameterList.class: sh.nn.ParameterList
---@field [string] any
---@overload fun(...: any): sh.nn.ParameterList

---Divides by the root mean square over the trailing dimensions, then scales each element.
---@class sh.nn.RMSNorm: sh.Module
---@field forward (fun(self: any, input: sh.Tensor): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Divides by the root mean square over the trailing dimensions, then scales each element. `RMSNorm(normalized_shape, eps?, elementwise_affine = true)`
---@class sh.nn.RMSNorm.class: sh.nn.RMSNorm
---@field [string] any
---@overload fun(normalized_shape: integer|integer[], eps?: number|by_name.nn.RMSNorm, elementwise_affine?: boolean|by_name.nn.RMSNorm): sh.nn.RMSNorm
---@overload fun(options: by_name.nn.RMSNorm): sh.nn.RMSNorm

---A stack of simple recurrent layers over a whole sequence, in one direction or both.
---@class sh.nn.RNN: sh.Module
---@field flat_weight_names (fun(self: any): string[]) The keys of the weights and biases, in PyTorch's order.
---@field flat_weights (fun(self: any): sh.Tensor[]) The effective weights and biases, in the order of `flat_weight_names`.
---@field flatten_parameters (fun(self: any): any) Packs the weights now instead of on the next call. Calling it is optional.
---@field forward (fun(self: any, input: any, hx?: sh.Tensor|any[]|by_name.nn.RNN.forward, lengths?: sh.Tensor|integer|integer[]|by_name.nn.RNN.forward): sh.Tensor|sh.PackedSequence, sh.Tensor|sh.Tensor[]) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---A stack of simple recurrent layers over a whole sequence, in one direction or both. `RNN(input_size, hidden_size, num_layers = 1, nonlinearity = "tanh", bias = true, batch_first = false, dropout = 0, bidirectional = false, reverse = false)`
---@class sh.nn.RNN.class: sh.nn.RNN
---@field [string] any
---@overload fun(input_size: integer, hidden_size: integer, num_layers?: integer|by_name.nn.RNN, nonlinearity?: "tanh"|"relu"|by_name.nn.RNN, bias?: boolean|by_name.nn.RNN, batch_first?: boolean|by_name.nn.RNN, dropout?: number|by_name.nn.RNN, bidirectional?: boolean|by_name.nn.RNN, reverse?: boolean|by_name.nn.RNN): sh.nn.RNN
---@overload fun(options: by_name.nn.RNN): sh.nn.RNN
---@overload fun(input_size: integer, options: by_name.nn.RNN): sh.nn.RNN

---One step of a simple recurrent layer.
---@class sh.nn.RNNCell: sh.Module
---@field flat_weight_names (fun(self: any): string[]) The keys of the weights and biases, in PyTorch's order.
---@field flat_weights (fun(self: any): sh.Tensor[]) The effective weights and biases, in the order of `flat_weight_names`.
---@field flatten_parameters (fun(self: any): any) Packs the weights now instead of on the next call. Calling it is optional.
---@field forward (fun(self: any, input: sh.Tensor, hx?: sh.Tensor|any[]|by_name.nn.RNNCell.forward): ...: sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---One step of a simple recurrent layer. `RNNCell(input_size, hidden_size, bias = true, nonlinearity = "tanh")`
---@class sh.nn.RNNCell.class: sh.nn.RNNCell
---@field [string] any
---@overload fun(input_size: integer, hidden_size: integer, bias?: boolean|by_name.nn.RNNCell, nonlinearity?: "tanh"|"relu"|by_name.nn.RNNCell): sh.nn.RNNCell
---@overload fun(options: by_name.nn.RNNCell): sh.nn.RNNCell
---@overload fun(input_size: integer, options: by_name.nn.RNNCell): sh.nn.RNNCell

---max(x, 0).
---@class sh.nn.ReLU: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---max(x, 0). `ReLU(inplace = false)`
---@class sh.nn.ReLU.class: sh.nn.ReLU
---@field [string] any
---@overload fun(inplace?: boolean|by_name.nn.ReLU): sh.nn.ReLU

---Clamps between 0 and 6.
---@class sh.nn.ReLU6: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Clamps between 0 and 6. `ReLU6(inplace = false)`
---@class sh.nn.ReLU6.class: sh.nn.ReLU6
---@field [string] any
---@overload fun(inplace?: boolean|by_name.nn.ReLU6): sh.nn.ReLU6

---Pads with the mirror image of the input.
---@class sh.nn.ReflectionPad1d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Pads with the mirror image of the input.
---@class sh.nn.ReflectionPad1d.class: sh.nn.ReflectionPad1d
---@field [string] any
---@overload fun(padding: integer|integer[]): sh.nn.ReflectionPad1d
---@overload fun(options: by_name.nn.ReflectionPad1d): sh.nn.ReflectionPad1d

---Pads with the mirror image of the input.
---@class sh.nn.ReflectionPad2d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Pads with the mirror image of the input.
---@class sh.nn.ReflectionPad2d.class: sh.nn.ReflectionPad2d
---@field [string] any
---@overload fun(padding: integer|integer[]): sh.nn.ReflectionPad2d
---@overload fun(options: by_name.nn.ReflectionPad2d): sh.nn.ReflectionPad2d

---Pads with the mirror image of the input.
---@class sh.nn.ReflectionPad3d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Pads with the mirror image of the input.
---@class sh.nn.ReflectionPad3d.class: sh.nn.ReflectionPad3d
---@field [string] any
---@overload fun(padding: integer|integer[]): sh.nn.ReflectionPad3d
---@overload fun(options: by_name.nn.ReflectionPad3d): sh.nn.ReflectionPad3d

---Pads with copies of the edge.
---@class sh.nn.ReplicationPad1d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Pads with copies of the edge.
---@class sh.nn.ReplicationPad1d.class: sh.nn.ReplicationPad1d
---@field [string] any
---@overload fun(padding: integer|integer[]): sh.nn.ReplicationPad1d
---@overload fun(options: by_name.nn.ReplicationPad1d): sh.nn.ReplicationPad1d

---Pads with copies of the edge.
---@class sh.nn.ReplicationPad2d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Pads with copies of the edge.
---@class sh.nn.ReplicationPad2d.class: sh.nn.ReplicationPad2d
---@field [string] any
---@overload fun(padding: integer|integer[]): sh.nn.ReplicationPad2d
---@overload fun(options: by_name.nn.ReplicationPad2d): sh.nn.ReplicationPad2d

---Pads with copies of the edge.
---@class sh.nn.ReplicationPad3d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Pads with copies of the edge.
---@class sh.nn.ReplicationPad3d.class: sh.nn.ReplicationPad3d
---@field [string] any
---@overload fun(padding: integer|integer[]): sh.nn.ReplicationPad3d
---@overload fun(options: by_name.nn.ReplicationPad3d): sh.nn.ReplicationPad3d

---A scaled ELU that preserves a mean of 0 and a variance of 1.
---@class sh.nn.SELU: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---A scaled ELU that preserves a mean of 0 and a variance of 1. `SELU(inplace = false)`
---@class sh.nn.SELU.class: sh.nn.SELU
---@field [string] any
---@overload fun(inplace?: boolean|by_name.nn.SELU): sh.nn.SELU

---Modules that run in sequence.
---@class sh.nn.Sequential: sh.Module
---@field append (fun(self: any, child: sh.Module): any) Appends a module.
---@field extend (fun(self: any, children: any): any) On a class, creates a subclass. On an instance, appends an array of modules, or those of another container.
---@field forward (fun(self: any, ...: any): ...: any) Passes all arguments to the first child, and the first result of each child to the next.
---@field insert (fun(self: any, position: integer, child: sh.Module): any) Inserts a module at `position`, and renumbers the later ones.
---@field pop (fun(self: any, position?: integer): sh.Module) Removes a module, and returns it. The later ones are renumbered.

---Modules that run in sequence.
---@class sh.nn.Sequential.class: sh.nn.Sequential
---@field [string] any
---@overload fun(...: any): sh.nn.Sequential

---x times sigmoid(x).
---@class sh.nn.SiLU: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---x times sigmoid(x). `SiLU(inplace = false)`
---@class sh.nn.SiLU.class: sh.nn.SiLU
---@field [string] any
---@overload fun(inplace?: boolean|by_name.nn.SiLU): sh.nn.SiLU

---1 / (1 + exp(-x)).
---@class sh.nn.Sigmoid: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---1 / (1 + exp(-x)).
---@class sh.nn.Sigmoid.class: sh.nn.Sigmoid
---@field [string] any
---@overload fun(): sh.nn.Sigmoid

---The absolute difference, made quadratic below `beta`.
---@class sh.nn.SmoothL1Loss: sh.Module
---@field forward (fun(self: any, input: any, target: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The absolute difference, made quadratic below `beta`. `SmoothL1Loss(reduction = "mean", beta = 1)`
---@class sh.nn.SmoothL1Loss.class: sh.nn.SmoothL1Loss
---@field [string] any
---@overload fun(reduction?: "none"|"mean"|"sum"|by_name.nn.SmoothL1Loss, beta?: number|by_name.nn.SmoothL1Loss): sh.nn.SmoothL1Loss

---Exponentials, scaled to a sum of 1 along `dim`.
---@class sh.nn.Softmax: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Exponentials, scaled to a sum of 1 along `dim`.
---@class sh.nn.Softmax.class: sh.nn.Softmax
---@field [string] any
---@overload fun(dim: integer): sh.nn.Softmax
---@overload fun(options: by_name.nn.Softmax): sh.nn.Softmax

---log(1 + exp(`beta` x)) / `beta`, or x itself where `beta` x is above `threshold`.
---@class sh.nn.Softplus: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---log(1 + exp(`beta` x)) / `beta`, or x itself where `beta` x is above `threshold`. `Softplus(beta = 1, threshold = 20)`
---@class sh.nn.Softplus.class: sh.nn.Softplus
---@field [string] any
---@overload fun(beta?: number|by_name.nn.Softplus, threshold?: number|by_name.nn.Softplus): sh.nn.Softplus

---x / (1 + abs(x)).
---@class sh.nn.Softsign: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---x / (1 + abs(x)).
---@class sh.nn.Softsign.class: sh.nn.Softsign
---@field [string] any
---@overload fun(): sh.nn.Softsign

---The hyperbolic tangent.
---@class sh.nn.Tanh: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---The hyperbolic tangent.
---@class sh.nn.Tanh.class: sh.nn.Tanh
---@field [string] any
---@overload fun(): sh.nn.Tanh

---A stack of copies of `encoder_layer`, with an optional final `norm`. The last two arguments select a fast path in PyTorch, and are ignored.
---@class sh.nn.TransformerEncoder: sh.Module
---@field forward (fun(self: any, src: sh.Tensor, mask?: sh.Tensor|by_name.nn.TransformerEncoder.forward, src_key_padding_mask?: sh.Tensor|by_name.nn.TransformerEncoder.forward, is_causal?: boolean|by_name.nn.TransformerEncoder.forward): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks. `forward(src, mask?, src_key_padding_mask?, is_causal = false)`

---A stack of copies of `encoder_layer`, with an optional final `norm`. The last two arguments select a fast path in PyTorch, and are ignored.
---@class sh.nn.TransformerEncoder.class: sh.nn.TransformerEncoder
---@field [string] any
---@overload fun(encoder_layer: sh.Module, num_layers: integer, norm?: sh.Module|by_name.nn.TransformerEncoder, enable_nested_tensor?: boolean|by_name.nn.TransformerEncoder, mask_check?: boolean|by_name.nn.TransformerEncoder): sh.nn.TransformerEncoder
---@overload fun(options: by_name.nn.TransformerEncoder): sh.nn.TransformerEncoder
---@overload fun(encoder_layer: sh.Module, options: by_name.nn.TransformerEncoder): sh.nn.TransformerEncoder

---Self-attention and a feed-forward block, each with a residual connection and a LayerNorm.
---@class sh.nn.TransformerEncoderLayer: sh.Module
---@field forward (fun(self: any, src: sh.Tensor, src_mask?: sh.Tensor|by_name.nn.TransformerEncoderLayer.forward, src_key_padding_mask?: sh.Tensor|by_name.nn.TransformerEncoderLayer.forward, is_causal?: boolean|by_name.nn.TransformerEncoderLayer.forward): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks. `forward(src, src_mask?, src_key_padding_mask?, is_causal = false)`

---Self-attention and a feed-forward block, each with a residual connection and a LayerNorm. `TransformerEncoderLayer(d_model, nhead, dim_feedforward = 2048, dropout = 0.1, activation = "relu", layer_norm_eps = 1e-5, batch_first = false, norm_first = false, bias = true)`
---@class sh.nn.TransformerEncoderLayer.class: sh.nn.TransformerEncoderLayer
---@field [string] any
---@overload fun(d_model: integer, nhead: integer, dim_feedforward?: integer|by_name.nn.TransformerEncoderLayer, dropout?: number|by_name.nn.TransformerEncoderLayer, activation?: string|function|sh.Module|by_name.nn.TransformerEncoderLayer, layer_norm_eps?: number|by_name.nn.TransformerEncoderLayer, batch_first?: boolean|by_name.nn.TransformerEncoderLayer, norm_first?: boolean|by_name.nn.TransformerEncoderLayer, bias?: boolean|by_name.nn.TransformerEncoderLayer): sh.nn.TransformerEncoderLayer
---@overload fun(options: by_name.nn.TransformerEncoderLayer): sh.nn.TransformerEncoderLayer
---@overload fun(d_model: integer, options: by_name.nn.TransformerEncoderLayer): sh.nn.TransformerEncoderLayer

---Splits the dimension `dim` into several.
---@class sh.nn.Unflatten: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Splits the dimension `dim` into several.
---@class sh.nn.Unflatten.class: sh.nn.Unflatten
---@field [string] any
---@overload fun(dim: integer, unflattened_size: integer|integer[]): sh.nn.Unflatten
---@overload fun(options: by_name.nn.Unflatten): sh.nn.Unflatten
---@overload fun(dim: integer, options: by_name.nn.Unflatten): sh.nn.Unflatten

---Resizes the dimensions after the batch and the channels, to `size` or by `scale_factor`.
---@class sh.nn.Upsample: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Resizes the dimensions after the batch and the channels, to `size` or by `scale_factor`. `Upsample(size?, scale_factor?, mode = "nearest", align_corners?, recompute_scale_factor?)`
---@class sh.nn.Upsample.class: sh.nn.Upsample
---@field [string] any
---@overload fun(size?: integer|integer[]|by_name.nn.Upsample, scale_factor?: number|any[]|by_name.nn.Upsample, mode?: "nearest"|"nearest-exact"|"linear"|"bilinear"|"bicubic"|"trilinear"|"area"|by_name.nn.Upsample, align_corners?: boolean|by_name.nn.Upsample, recompute_scale_factor?: boolean|by_name.nn.Upsample): sh.nn.Upsample

---Pads with zeros. `padding` is one amount, or two for each dimension, starting from the last.
---@class sh.nn.ZeroPad1d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Pads with zeros. `padding` is one amount, or two for each dimension, starting from the last.
---@class sh.nn.ZeroPad1d.class: sh.nn.ZeroPad1d
---@field [string] any
---@overload fun(padding: integer|integer[]): sh.nn.ZeroPad1d
---@overload fun(options: by_name.nn.ZeroPad1d): sh.nn.ZeroPad1d

---Pads with zeros. `padding` is one amount, or two for each dimension, starting from the last.
---@class sh.nn.ZeroPad2d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Pads with zeros. `padding` is one amount, or two for each dimension, starting from the last.
---@class sh.nn.ZeroPad2d.class: sh.nn.ZeroPad2d
---@field [string] any
---@overload fun(padding: integer|integer[]): sh.nn.ZeroPad2d
---@overload fun(options: by_name.nn.ZeroPad2d): sh.nn.ZeroPad2d

---Pads with zeros. `padding` is one amount, or two for each dimension, starting from the last.
---@class sh.nn.ZeroPad3d: sh.Module
---@field forward (fun(self: any, input: any): any) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.

---Pads with zeros. `padding` is one amount, or two for each dimension, starting from the last.
---@class sh.nn.ZeroPad3d.class: sh.nn.ZeroPad3d
---@field [string] any
---@overload fun(padding: integer|integer[]): sh.nn.ZeroPad3d
---@overload fun(options: by_name.nn.ZeroPad3d): sh.nn.ZeroPad3d

---A qconfig, or the name of a backend; "x86" by default.
---@alias sh.quant.Backend sh.quant.QConfig|string

---Observes a tensor and rounds it to its quantization levels, with a straight-through gradient within the range. `observer` is a class, or "min_max", "moving_average" (the default) or "histogram", and receives all other settings.
---@class sh.quant.FakeQuantize: sh.Module
---@field calculate_qparams (fun(self: any): sh.Tensor, sh.Tensor) Returns the scale and the zero point for the observer's range.
---@field disable_fake_quant (fun(self: any): any) Disables fake quantization: `forward` returns its input unchanged.
---@field disable_observer (fun(self: any): any) Freezes the scale and the zero point.
---@field enable_fake_quant (fun(self: any, enabled?: boolean): any) Enables or disables fake quantization.
---@field enable_observer (fun(self: any, enabled?: boolean): any) Enables or disables updates of the range.
---@field forward (fun(self: any, input: sh.Tensor): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field scale sh.Tensor the step between two levels, for the tensor or for each channel
---@field zero_point sh.Tensor the level that represents 0
---@field fake_quant_enabled sh.Tensor 1 if the input is rounded
---@field observer_enabled sh.Tensor 1 if the range is updated
---@field activation_post_process sh.quant.Observer the observer

---Observes a tensor and rounds it to its quantization levels, with a straight-through gradient within the range. `observer` is a class, or "min_max", "moving_average" (the default) or "histogram", and receives all other settings.
---@class sh.quant.FakeQuantize.class: sh.quant.FakeQuantize
---@field [string] any
---@overload fun(...: any): sh.quant.FakeQuantize

---Clips outliers to minimize the squared error. It takes `bins` (2048), then the arguments of `MinMaxObserver`.
---@class sh.quant.HistogramObserver: sh.Module
---@field observe (fun(self: any, values: sh.Tensor, low: sh.Tensor, high: sh.Tensor): any) Updates the statistics with `values`, whose range is `low` to `high`. Subclasses override it.
---@field range (fun(self: any): sh.Tensor, sh.Tensor) Narrows the range while that reduces the squared quantization error.
---@field reset_min_max_vals (fun(self: any): any) Clears the observed range.
---@field calculate_qparams (fun(self: any): sh.Tensor, sh.Tensor) Returns the scales and zero points for the observed range, or 1 and 0 if there is none.
---@field forward (fun(self: any, input: sh.Tensor): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field dtype string "quint8" (the default) or "qint8"
---@field qscheme string "per_tensor_affine" (the default), "per_tensor_symmetric", or the same with "per_channel"
---@field quant_min integer the lowest level: the minimum of `dtype` by default, halved under `reduce_range`
---@field quant_max integer the highest level
---@field ch_axis? integer the channel dimension of a per-channel observer; 1 by default
---@field min_val sh.Tensor the lower end of the range
---@field max_val sh.Tensor the upper end of the range

---Clips outliers to minimize the squared error. It takes `bins` (2048), then the arguments of `MinMaxObserver`.
---@class sh.quant.HistogramObserver.class: sh.quant.HistogramObserver
---@field [string] any
---@overload fun(...: any): sh.quant.HistogramObserver

---@class sh.quant.LayerConfig
---@field activation? sh.quant.Settings for the activations
---@field weight? sh.quant.Settings for the weights

---Tracks the minimum and maximum of all inputs. It takes `dtype`, `qscheme`, `reduce_range`, `quant_min`, `quant_max` and `eps`.
---@class sh.quant.MinMaxObserver: sh.Module
---@field calculate_qparams (fun(self: any): sh.Tensor, sh.Tensor) Returns the scales and zero points for the observed range, or 1 and 0 if there is none.
---@field forward (fun(self: any, input: sh.Tensor): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field observe (fun(self: any, values: sh.Tensor, low: sh.Tensor, high: sh.Tensor): any) Updates the statistics with `values`, whose range is `low` to `high`. Subclasses override it.
---@field range (fun(self: any): sh.Tensor, sh.Tensor) Returns the range to quantize. Subclasses override it.
---@field reset_min_max_vals (fun(self: any, channel_count?: integer): any) Clears the observed range.
---@field dtype string "quint8" (the default) or "qint8"
---@field qscheme string "per_tensor_affine" (the default), "per_tensor_symmetric", or the same with "per_channel"
---@field quant_min integer the lowest level: the minimum of `dtype` by default, halved under `reduce_range`
---@field quant_max integer the highest level
---@field ch_axis? integer the channel dimension of a per-channel observer; 1 by default
---@field min_val sh.Tensor the lower end of the range
---@field max_val sh.Tensor the upper end of the range

---Tracks the minimum and maximum of all inputs. It takes `dtype`, `qscheme`, `reduce_range`, `quant_min`, `quant_max` and `eps`.
---@class sh.quant.MinMaxObserver.class: sh.quant.MinMaxObserver
---@field [string] any
---@overload fun(...: any): sh.quant.MinMaxObserver

---Averages the ranges of its inputs. It takes `averaging_constant` (0.01), then the arguments of `MinMaxObserver`.
---@class sh.quant.MovingAverageMinMaxObserver: sh.quant.MinMaxObserver
---@field observe (fun(self: any, values: sh.Tensor, low: sh.Tensor, high: sh.Tensor): any) The average of each channel is initialized with its first observed range.

---Averages the ranges of its inputs. It takes `averaging_constant` (0.01), then the arguments of `MinMaxObserver`.
---@class sh.quant.MovingAverageMinMaxObserver.class: sh.quant.MovingAverageMinMaxObserver
---@field [string] any
---@overload fun(...: any): sh.quant.MovingAverageMinMaxObserver

---An averaged range per channel. It takes `averaging_constant` (0.01), `ch_axis` (1), then the arguments of `MinMaxObserver`.
---@class sh.quant.MovingAveragePerChannelMinMaxObserver: sh.quant.PerChannelMinMaxObserver
---@field observe (fun(self: any, values: sh.Tensor, low: sh.Tensor, high: sh.Tensor): any) The average of each channel is initialized with its first observed range.

---An averaged range per channel. It takes `averaging_constant` (0.01), `ch_axis` (1), then the arguments of `MinMaxObserver`.
---@class sh.quant.MovingAveragePerChannelMinMaxObserver.class: sh.quant.MovingAveragePerChannelMinMaxObserver
---@field [string] any
---@overload fun(...: any): sh.quant.MovingAveragePerChannelMinMaxObserver

---Records the range of its inputs, and returns them unchanged. NaN and infinities are ignored.
---@class sh.quant.Observer: sh.Module
---@field dtype string "quint8" (the default) or "qint8"
---@field qscheme string "per_tensor_affine" (the default), "per_tensor_symmetric", or the same with "per_channel"
---@field quant_min integer the lowest level: the minimum of `dtype` by default, halved under `reduce_range`
---@field quant_max integer the highest level
---@field ch_axis? integer the channel dimension of a per-channel observer; 1 by default
---@field min_val sh.Tensor the lower end of the range
---@field max_val sh.Tensor the upper end of the range
---@field reset_min_max_vals (fun(self: any, channel_count?: integer): any) Clears the observed range.
---@field forward (fun(self: any, input: sh.Tensor): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field observe (fun(self: any, values: sh.Tensor, low: sh.Tensor, high: sh.Tensor): any) Updates the statistics with `values`, whose range is `low` to `high`. Subclasses override it.
---@field range (fun(self: any): sh.Tensor, sh.Tensor) Returns the range to quantize. Subclasses override it.
---@field calculate_qparams (fun(self: any): sh.Tensor, sh.Tensor) Returns the scales and zero points for the observed range, or 1 and 0 if there is none.
---@field extra_repr (fun(self: any): string) The text that is printed between the parentheses.

---Makes each call of a class or function one graph node, and defines how it is quantized.
---@class sh.quant.Pattern
---@field kind? "quantized"|"join"|"activation"|"rearrange"|"float" "quantized" by default
---@field weights? string[] the keys of a layer's weights; its `prunable_names` by default
---@field inputs? integer[] the positions of the arguments that are activations; all by default
---@field outputs? integer[] the positions of the results that are activations; all by default

---A range per channel. It takes `ch_axis` (1), then those of `MinMaxObserver`.
---@class sh.quant.PerChannelMinMaxObserver: sh.Module
---@field calculate_qparams (fun(self: any): sh.Tensor, sh.Tensor) Returns the scales and zero points for the observed range, or 1 and 0 if there is none.
---@field forward (fun(self: any, input: sh.Tensor): sh.Tensor) Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@field observe (fun(self: any, values: sh.Tensor, low: sh.Tensor, high: sh.Tensor): any) Updates the statistics with `values`, whose range is `low` to `high`. Subclasses override it.
---@field range (fun(self: any): sh.Tensor, sh.Tensor) Returns the range to quantize. Subclasses override it.
---@field reset_min_max_vals (fun(self: any, channel_count?: integer): any) Clears the observed range.
---@field dtype string "quint8" (the default) or "qint8"
---@field qscheme string "per_tensor_affine" (the default), "per_tensor_symmetric", or the same with "per_channel"
---@field quant_min integer the lowest level: the minimum of `dtype` by default, halved under `reduce_range`
---@field quant_max integer the highest level
---@field ch_axis? integer the channel dimension of a per-channel observer; 1 by default
---@field min_val sh.Tensor the lower end of the range
---@field max_val sh.Tensor the upper end of the range

---A range per channel. It takes `ch_axis` (1), then those of `MinMaxObserver`.
---@class sh.quant.PerChannelMinMaxObserver.class: sh.quant.PerChannelMinMaxObserver
---@field [string] any
---@overload fun(...: any): sh.quant.PerChannelMinMaxObserver

---@class sh.quant.PrepareOptions
---@field example? sh.Example required, unless the model was imported from ONNX
---@field batch_dims? sh.BatchDims as for `sh.trace`

---The result of `sh.quant.qconfig`.
---@class sh.quant.QConfig: sh.Object
---@field activation sh.quant.Settings the settings for activations; calling it creates a quantizer
---@field weight sh.quant.Settings the settings for weights
---@field backend string "x86", "fbgemm" or "qnnpack"
---@field overrides table<any, sh.quant.LayerConfig> by glob, class or function
---@field patterns table<any, sh.quant.Pattern> by class or function

---@class sh.quant.QConfigOptions
---@field activation? sh.quant.Settings changes to the backend's settings for activations
---@field weight? sh.quant.Settings changes to the backend's settings for weights
---@field overrides? table maps a module name glob, class or function to such changes, a qconfig or false
---@field patterns? table<any, sh.quant.Pattern> maps a class or a function to its pattern

---The arguments of a `FakeQuantize`, by name, or false to disable quantization.
---@alias sh.quant.Settings table<string, any>|false

---@class sh.report.Candidate
---@field pattern string as for a Pruner
---@field sparsity number the fraction of the dense model's weights that are zero or removed
---@field steps? integer of distillation
---@field speedup? number of its plan over the dense one
---@field error? number of its worst output, on the held-out data
---@field passed? boolean the outcome of the check, if that ran on it
---@field chosen boolean it is the one that was written

---A measurement of the baseline, if there is one, and of the model.
---@alias sh.report.Change {before: number?, after: number}

---@class sh.report.Goal
---@field kind string "sparsity", "speedup" or "max_error"
---@field value number as requested
---@field met boolean whether the written model meets it
---@field shortfall? string why it does not
---@field actual_sparsity? number of the selected weights, if the pattern could not remove the requested fraction
---@field has_warnings? boolean about the log, the state or the check

---@class sh.report.Layer
---@field name string of the weight
---@field shape integer[] as it is now
---@field shape_before? integer[] in the baseline
---@field nonzeros integer how many of its values are not zero
---@field density number their fraction
---@field kernel? string the one that its plan chose

---The error of one output.
---@class sh.report.Metric
---@field name string of the output
---@field metric string "l2", "kl", "top1" or "cosine"
---@field error number
---@field top1? number with "kl": the fraction of positions whose argmax changes

---Except in `metrics` and `max`, an error is the L2 norm of the change over that of the dense outputs.
---@class sh.report.OutputError
---@field rows integer how many were compared
---@field random_inputs? boolean true if there was no log, so that the rows are random
---@field metrics sh.report.Metric[] the error of each output, by its own metric
---@field max number the largest of those, which goals apply to
---@field ruined boolean whether the model no longer resembles the dense one
---@field overall number over all float outputs but state
---@field worst number of one row, relative to the root mean square of the rows' norms
---@field under_noise? number with `noise` on the inputs, unless the dense model fails under it
---@field noise number its level, in units of each feature's scale
---@field outputs {name: string, error: number, under_noise: number?, worst_change: number}[] the change is absolute

---The table that `require "shears"` returns.
---@class sh
---@field Generator sh.Generator.class A random generator that is independent of the default one. Functions take it as `generator`. `Generator(seed = 0)`
---@field Pruner sh.Pruner.class Prunes a model, or a table of tensors, at once or step by step. Construction changes no mask.
---@field QuantizedTensor sh.QuantizedTensor.class Its value is (integers - zero_point) * scale. Gradients reach the scale.
---@field Search (fun(options: sh.SearchOptions): sh.Search) Checks the flags of `shears prune`, and reads its files. Other keys of `options` are left to the recipe.
---@field SparseTensor sh.SparseTensor.class A tensor that stores only some entries, each with its position. `sh.sparse_coo_tensor` and `to_sparse` create one.
---@field Tensor sh.TensorSubclass.class A subclass defines `tensor_flatten`, `tensor_unflatten` and `dense`. It overrides an operator with a method of that name, or with `tensor_function(name, ...)`, which applies in any argument position.
---@field abs (fun(input: sh.Tensor): sh.Tensor) The absolute value.
---@field acos (fun(input: sh.Tensor): sh.Tensor) The inverse cosine.
---@field add (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean, alpha?: number|by_name.add): sh.Tensor) input + alpha * other. `add(input, other, alpha = 1)`
---@field add (fun(input: sh.Tensor|number|boolean, options: by_name.add): sh.Tensor)
---@field addcdiv (fun(input: sh.Tensor, tensor1: sh.Tensor, tensor2: sh.Tensor, value?: number|by_name.addcdiv): sh.Tensor) The input, plus `value` times the quotient of two tensors. `addcdiv(input, tensor1, tensor2, value = 1)`
---@field addcdiv (fun(input: sh.Tensor, options: by_name.addcdiv): sh.Tensor)
---@field addcdiv (fun(input: sh.Tensor, tensor1: sh.Tensor, options: by_name.addcdiv): sh.Tensor)
---@field addcmul (fun(input: sh.Tensor, tensor1: sh.Tensor, tensor2: sh.Tensor, value?: number|by_name.addcmul): sh.Tensor) The input, plus `value` times the product of two tensors. `addcmul(input, tensor1, tensor2, value = 1)`
---@field addcmul (fun(input: sh.Tensor, options: by_name.addcmul): sh.Tensor)
---@field addcmul (fun(input: sh.Tensor, tensor1: sh.Tensor, options: by_name.addcmul): sh.Tensor)
---@field addmm (fun(input: sh.Tensor, mat1: sh.Tensor, mat2: sh.Tensor, beta?: number|by_name.addmm, alpha?: number|by_name.addmm): sh.Tensor) `beta` times the input, plus `alpha` times the product of two matrices. A `beta` of 0 ignores the input. `addmm(input, mat1, mat2, beta = 1, alpha = 1)`
---@field addmm (fun(input: sh.Tensor, options: by_name.addmm): sh.Tensor)
---@field addmm (fun(input: sh.Tensor, mat1: sh.Tensor, options: by_name.addmm): sh.Tensor)
---@field all (fun(input: sh.Tensor, dim?: integer|integer[]|by_name.all, keepdim?: boolean|by_name.all): sh.Tensor) Whether no element is 0. `all(input, dim?, keepdim = false)`
---@field allclose (fun(input: sh.Tensor, other: sh.Tensor, rtol?: number|by_name.allclose, atol?: number|by_name.allclose, equal_nan?: boolean|by_name.allclose): boolean) Whether `isclose` holds everywhere. `allclose(input, other, rtol = 1e-5, atol = 1e-8, equal_nan = false)`
---@field allclose (fun(input: sh.Tensor, options: by_name.allclose): boolean)
---@field amax (fun(input: sh.Tensor, dim?: integer|integer[]|by_name.amax, keepdim?: boolean|by_name.amax): sh.Tensor) The largest element, over all or some dimensions. `amax(input, dim?, keepdim = false)`
---@field amin (fun(input: sh.Tensor, dim?: integer|integer[]|by_name.amin, keepdim?: boolean|by_name.amin): sh.Tensor) The smallest element, over all or some dimensions. `amin(input, dim?, keepdim = false)`
---@field any (fun(input: sh.Tensor, dim?: integer|integer[]|by_name.any, keepdim?: boolean|by_name.any): sh.Tensor) Whether any element is not 0. `any(input, dim?, keepdim = false)`
---@field arange (fun(start?: number|by_name.arange, stop?: number|by_name.arange, step?: number|by_name.arange, dtype?: string|by_name.arange, requires_grad?: boolean|by_name.arange): sh.Tensor) The numbers from `start` (0 by default) up to, but not including, `stop`. As in PyTorch, integers produce int64, so that the result can serve as indices. `arange(start?, stop?, step = 1, dtype?, requires_grad = false)`
---@field argmax (fun(input: sh.Tensor, dim?: integer|by_name.argmax, keepdim?: boolean|by_name.argmax): sh.Tensor) The index of the first largest element, overall or along a dimension. `argmax(input, dim?, keepdim = false)`
---@field argmin (fun(input: sh.Tensor, dim?: integer|by_name.argmin, keepdim?: boolean|by_name.argmin): sh.Tensor) The index of the first smallest element, overall or along a dimension. `argmin(input, dim?, keepdim = false)`
---@field argsort (fun(input: sh.Tensor, dim?: integer|by_name.argsort, descending?: boolean|by_name.argsort, stable?: boolean|by_name.argsort): sh.Tensor) The indices that sort along a dimension. The sort is always stable. `argsort(input, dim = -1, descending = false, stable = false)`
---@field asin (fun(input: sh.Tensor): sh.Tensor) The inverse sine.
---@field atan (fun(input: sh.Tensor): sh.Tensor) The inverse tangent.
---@field atan2 (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) The angle of the point (other, input).
---@field autograd sh.autograd Gradient computation, and operators with custom gradients.
---@field bernoulli (fun(input: sh.Tensor, generator?: sh.Generator|by_name.bernoulli): sh.Tensor) 1 with the probability in each element, and otherwise 0.
---@field bincount (fun(input: sh.Tensor, weights?: sh.Tensor|by_name.bincount, minlength?: integer|by_name.bincount): sh.Tensor) The number of occurrences of each integer from 0 in a vector, or the sum of its weights. `bincount(input, weights?, minlength = 0)`
---@field bmm (fun(input: sh.Tensor, mat2: sh.Tensor): sh.Tensor) The products of two batches of matrices.
---@field broadcast_to (fun(input: sh.Tensor, shape: integer|integer[]): sh.Tensor) A view that is broadcast to `shape`, the same as `expand`.
---@field cat (fun(tensors: sh.Tensor[], dim?: integer|by_name.cat): sh.Tensor) Concatenates tensors along an existing dimension. `cat(tensors, dim = 1)`
---@field ceil (fun(input: sh.Tensor): sh.Tensor) Rounds up.
---@field chunk (fun(input: sh.Tensor, chunks: integer, dim?: integer|by_name.chunk): sh.Tensor[]) At most `chunks` views of equal length along a dimension; the last may be shorter. `chunk(input, chunks, dim = 1)`
---@field chunk (fun(input: sh.Tensor, options: by_name.chunk): sh.Tensor[])
---@field clamp (fun(input: sh.Tensor, min?: sh.Tensor|number|boolean|by_name.clamp, max?: sh.Tensor|number|boolean|by_name.clamp): sh.Tensor) Limits each element to lie between min and max, which are numbers or tensors.
---@field clamp_max (fun(input: sh.Tensor, max: number|sh.Tensor): sh.Tensor) Clamps the elements to at most `max`.
---@field clamp_min (fun(input: sh.Tensor, min: number|sh.Tensor): sh.Tensor) Clamps the elements to at least `min`.
---@field clip (fun(input: sh.Tensor, min?: sh.Tensor|number|boolean|by_name.clip, max?: sh.Tensor|number|boolean|by_name.clip): sh.Tensor) Another name for `clamp`.
---@field clone (fun(input: sh.Tensor): sh.Tensor) A dense copy, through which gradients flow.
---@field compile (fun(model: sh.Module|function, options?: sh.CompileOptions): sh.Plan) Traces `model` in eval mode, and compiles it to a plan. The model is left unchanged.
---@field cos (fun(input: sh.Tensor): sh.Tensor) The cosine.
---@field cosh (fun(input: sh.Tensor): sh.Tensor) The hyperbolic cosine.
---@field count_nonzero (fun(input: sh.Tensor, dim?: integer|integer[]|by_name.count_nonzero): sh.Tensor) The number of elements that are not 0.
---@field cumprod (fun(input: sh.Tensor, dim: integer): sh.Tensor) The cumulative product along a dimension.
---@field cumsum (fun(input: sh.Tensor, dim: integer): sh.Tensor) The cumulative sum along a dimension.
---@field data sh.data Batches from tensors.
---@field datasets sh.datasets The data of the bundled recipes.
---@field deepcopy (fun(value: any): any) A copy that shares no state with `value`. Classes, metatables, globals and the library are not copied.
---@field dequantize_linear (fun(input: sh.Tensor, scale: sh.Tensor|number|boolean, zero_point: sh.Tensor|number|boolean, axis?: integer|by_name.dequantize_linear): sh.Tensor) (input - zero_point) * scale, as float32. `dequantize_linear(input, scale, zero_point, axis = 1)`
---@field dequantize_linear (fun(input: sh.Tensor, options: by_name.dequantize_linear): sh.Tensor)
---@field dequantize_linear (fun(input: sh.Tensor, scale: sh.Tensor|number|boolean, options: by_name.dequantize_linear): sh.Tensor)
---@field detach (fun(input: sh.Tensor): sh.Tensor) A view that is detached from the autograd graph.
---@field diag (fun(input: sh.Tensor, diagonal?: integer|by_name.diag): sh.Tensor) The matrix with a vector on a diagonal, or a diagonal of a matrix. `diag(input, diagonal = 0)`
---@field diag_embed (fun(input: sh.Tensor, offset?: integer|by_name.diag_embed, dim1?: integer|by_name.diag_embed, dim2?: integer|by_name.diag_embed): sh.Tensor) Matrices of zeros with the input's last dimension on a diagonal. `diag_embed(input, offset = 0, dim1 = -2, dim2 = -1)`
---@field diagonal (fun(input: sh.Tensor, offset?: integer|by_name.diagonal, dim1?: integer|by_name.diagonal, dim2?: integer|by_name.diagonal): sh.Tensor) A diagonal of two dimensions, as the last dimension. `diagonal(input, offset = 0, dim1 = 1, dim2 = 2)`
---@field diff (fun(input: sh.Tensor, n?: integer|by_name.diff, dim?: integer|by_name.diff): sh.Tensor) The differences of adjacent elements along a dimension, applied `n` times. `diff(input, n = 1, dim = -1)`
---@field distill (fun(model: sh.Module, options: sh.DistillOptions): sh.DistillResult) Prunes a model in place, and trains it to reproduce the dense model's outputs on noisy inputs. The training is kept only if it beats pruning in one shot on held-out data. If the call fails, the model is unchanged. Channels that pass through a normalization are removed, and not only masked.
---@field div (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) The quotient, always as floats.
---@field divide (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Another name for `div`.
---@field dot (fun(input: sh.Tensor, tensor: sh.Tensor): sh.Tensor) The inner product of two vectors.
---@field einsum (fun(equation: string, ...: sh.Tensor|sh.Tensor[]): sh.Tensor) Sums products of the operands' elements according to an equation such as "ij,jk->ik".
---@field empty (fun(size: integer|integer[], dtype?: string|by_name.empty, requires_grad?: boolean|by_name.empty): sh.Tensor) The same as `zeros`, so that scripts cannot read uninitialized memory. `empty(size, dtype?, requires_grad = false)`
---@field empty (fun(...: integer): sh.Tensor)
---@field empty (fun(size1: integer, size2: integer, options: by_name.empty): sh.Tensor)
---@field empty (fun(size1: integer, size2: integer, size3: integer, options: by_name.empty): sh.Tensor)
---@field empty (fun(size1: integer, size2: integer, size3: integer, size4: integer, options: by_name.empty): sh.Tensor)
---@field empty_like (fun(input: sh.Tensor, dtype?: string|by_name.empty_like, requires_grad?: boolean|by_name.empty_like): sh.Tensor) The same as `zeros`, `ones` or `empty`, with the input's shape and type. `empty_like(input, dtype?, requires_grad = false)`
---@field enable_grad (fun(body?: function, ...: any): ...: any) Records gradients again inside `no_grad`.
---@field eq (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Where input equals other.
---@field equal (fun(input: sh.Tensor, other: sh.Tensor): boolean) Whether two tensors have the same shape and the same values.
---@field erf (fun(input: sh.Tensor): sh.Tensor) The error function.
---@field evaluate (fun(options: sh.EvaluateOptions): sh.Evaluation) Computes the loss and accuracy of a plan, or of a module in eval mode. It has no side effects: observers, pruners and sparsifiers ignore the data, and the model's state and the random state are left unchanged.
---@field exp (fun(input: sh.Tensor): sh.Tensor) The exponential.
---@field expm1 (fun(input: sh.Tensor): sh.Tensor) exp(x) - 1, accurate near 0.
---@field eye (fun(n: integer, m?: integer|by_name.eye, dtype?: string|by_name.eye, requires_grad?: boolean|by_name.eye): sh.Tensor) A matrix with ones on its diagonal. `eye(n, m?, dtype?, requires_grad = false)`
---@field fake_quantize_per_channel_affine (fun(input: sh.Tensor, scale: sh.Tensor|number|boolean, zero_point: sh.Tensor|number|boolean, axis: integer, quant_min: integer, quant_max: integer): sh.Tensor) Fake quantization with one scale and zero point for each position along axis.
---@field fake_quantize_per_channel_affine (fun(input: sh.Tensor, options: by_name.fake_quantize_per_channel_affine): sh.Tensor)
---@field fake_quantize_per_channel_affine (fun(input: sh.Tensor, scale: sh.Tensor|number|boolean, options: by_name.fake_quantize_per_channel_affine): sh.Tensor)
---@field fake_quantize_per_channel_affine (fun(input: sh.Tensor, scale: sh.Tensor|number|boolean, zero_point: sh.Tensor|number|boolean, options: by_name.fake_quantize_per_channel_affine): sh.Tensor)
---@field fake_quantize_per_channel_affine (fun(input: sh.Tensor, scale: sh.Tensor|number|boolean, zero_point: sh.Tensor|number|boolean, axis: integer, options: by_name.fake_quantize_per_channel_affine): sh.Tensor)
---@field fake_quantize_per_channel_affine (fun(input: sh.Tensor, scale: sh.Tensor|number|boolean, zero_point: sh.Tensor|number|boolean, axis: integer, quant_min: integer, options: by_name.fake_quantize_per_channel_affine): sh.Tensor)
---@field fake_quantize_per_tensor_affine (fun(input: sh.Tensor, scale: sh.Tensor|number|boolean, zero_point: sh.Tensor|number|boolean, quant_min: integer, quant_max: integer): sh.Tensor) Rounds to the nearest level. The gradient passes straight through within the range.
---@field fake_quantize_per_tensor_affine (fun(input: sh.Tensor, options: by_name.fake_quantize_per_tensor_affine): sh.Tensor)
---@field fake_quantize_per_tensor_affine (fun(input: sh.Tensor, scale: sh.Tensor|number|boolean, options: by_name.fake_quantize_per_tensor_affine): sh.Tensor)
---@field fake_quantize_per_tensor_affine (fun(input: sh.Tensor, scale: sh.Tensor|number|boolean, zero_point: sh.Tensor|number|boolean, options: by_name.fake_quantize_per_tensor_affine): sh.Tensor)
---@field fake_quantize_per_tensor_affine (fun(input: sh.Tensor, scale: sh.Tensor|number|boolean, zero_point: sh.Tensor|number|boolean, quant_min: integer, options: by_name.fake_quantize_per_tensor_affine): sh.Tensor)
---@field flatten (fun(input: sh.Tensor, start_dim?: integer|by_name.flatten, end_dim?: integer|by_name.flatten): sh.Tensor) Merges a range of dimensions. `flatten(input, start_dim = 1, end_dim = -1)`
---@field flip (fun(input: sh.Tensor, dims: integer|integer[]): sh.Tensor) Reverses the order along these dimensions.
---@field flip (fun(input: sh.Tensor, ...: integer): sh.Tensor)
---@field floor (fun(input: sh.Tensor): sh.Tensor) Rounds down.
---@field floor_divide (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) The quotient, rounded down.
---@field fmod (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) The remainder, with the sign of input.
---@field full (fun(size: integer|integer[], fill_value: any, dtype?: string|by_name.full, requires_grad?: boolean|by_name.full): sh.Tensor) A tensor filled with `fill_value`. `full(size, fill_value, dtype?, requires_grad = false)`
---@field full (fun(...: integer): sh.Tensor)
---@field full (fun(size1: integer, size2: integer, options: by_name.full): sh.Tensor)
---@field full (fun(size1: integer, size2: integer, size3: integer, options: by_name.full): sh.Tensor)
---@field full (fun(size1: integer, size2: integer, size3: integer, size4: integer, options: by_name.full): sh.Tensor)
---@field full (fun(size: integer|integer[], options: by_name.full): sh.Tensor)
---@field full_like (fun(input: sh.Tensor, fill_value: any, dtype?: string|by_name.full_like, requires_grad?: boolean|by_name.full_like): sh.Tensor) A tensor filled with `fill_value`, with the shape and type of `input`. `full_like(input, fill_value, dtype?, requires_grad = false)`
---@field full_like (fun(input: sh.Tensor, options: by_name.full_like): sh.Tensor)
---@field gather (fun(input: sh.Tensor, dim: integer, index: sh.Tensor): sh.Tensor) For each position of index, the input element at that index along a dimension.
---@field gather (fun(input: sh.Tensor, options: by_name.gather): sh.Tensor)
---@field gather (fun(input: sh.Tensor, dim: integer, options: by_name.gather): sh.Tensor)
---@field ge (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Where input is at least other.
---@field geqrf (fun(input: sh.Tensor): sh.Tensor) A QR decomposition as R over Householder reflectors, and their factors.
---@field get_rng_state (fun(): sh.Tensor) Returns a copy of the state of the default random generator.
---@field greater (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Another name for `gt`.
---@field gt (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Where input is greater than other.
---@field histc (fun(input: sh.Tensor, bins?: integer|by_name.histc, min?: number|by_name.histc, max?: number|by_name.histc, weight?: sh.Tensor|by_name.histc): sh.Tensor) Counts the elements in equal bins from min to max, or over the input's range if those are equal. `histc(input, bins = 100, min = 0, max = 0, weight?)`
---@field index_add (fun(input: sh.Tensor, dim: integer, index: sh.Tensor, source: sh.Tensor, alpha?: number|by_name.index_add): sh.Tensor) Adds the slices of `source`, times `alpha`, to those that `index` selects along a dimension. `index_add(input, dim, index, source, alpha = 1)`
---@field index_add (fun(input: sh.Tensor, options: by_name.index_add): sh.Tensor)
---@field index_add (fun(input: sh.Tensor, dim: integer, options: by_name.index_add): sh.Tensor)
---@field index_add (fun(input: sh.Tensor, dim: integer, index: sh.Tensor, options: by_name.index_add): sh.Tensor)
---@field index_copy (fun(input: sh.Tensor, dim: integer, index: sh.Tensor, source: sh.Tensor): sh.Tensor) Replaces the slices that `index` selects along a dimension with those of `source`.
---@field index_copy (fun(input: sh.Tensor, options: by_name.index_copy): sh.Tensor)
---@field index_copy (fun(input: sh.Tensor, dim: integer, options: by_name.index_copy): sh.Tensor)
---@field index_copy (fun(input: sh.Tensor, dim: integer, index: sh.Tensor, options: by_name.index_copy): sh.Tensor)
---@field index_fill (fun(input: sh.Tensor, dim: integer, index: sh.Tensor, value: any): sh.Tensor) Fills the slices that `index` selects along a dimension.
---@field index_fill (fun(input: sh.Tensor, options: by_name.index_fill): sh.Tensor)
---@field index_fill (fun(input: sh.Tensor, dim: integer, options: by_name.index_fill): sh.Tensor)
---@field index_fill (fun(input: sh.Tensor, dim: integer, index: sh.Tensor, options: by_name.index_fill): sh.Tensor)
---@field index_select (fun(input: sh.Tensor, dim: integer, index: sh.Tensor): sh.Tensor) The slices along a dimension at a vector of indices.
---@field index_select (fun(input: sh.Tensor, options: by_name.index_select): sh.Tensor)
---@field index_select (fun(input: sh.Tensor, dim: integer, options: by_name.index_select): sh.Tensor)
---@field is_grad_enabled (fun(): boolean) Whether operators record gradients now.
---@field is_tensor (fun(value: any): boolean) True for a tensor, and for an instance of a subclass.
---@field isclose (fun(input: sh.Tensor, other: sh.Tensor, rtol?: number|by_name.isclose, atol?: number|by_name.isclose, equal_nan?: boolean|by_name.isclose): sh.Tensor) Where two tensors differ by at most `atol`, plus `rtol` times the magnitude of `other`. `isclose(input, other, rtol = 1e-5, atol = 1e-8, equal_nan = false)`
---@field isclose (fun(input: sh.Tensor, options: by_name.isclose): sh.Tensor)
---@field isfinite (fun(input: sh.Tensor): sh.Tensor) Where the elements are neither NaN nor infinite.
---@field isinf (fun(input: sh.Tensor): sh.Tensor) Where the elements are infinite.
---@field isnan (fun(input: sh.Tensor): sh.Tensor) Where the elements are NaN.
---@field kron (fun(input: sh.Tensor, other: sh.Tensor): sh.Tensor) The Kronecker product.
---@field kthvalue (fun(input: sh.Tensor, k: integer, dim?: integer|by_name.kthvalue, keepdim?: boolean|by_name.kthvalue): sh.Tensor, sh.Tensor) The `k`th smallest values and their indices. `kthvalue(input, k, dim = -1, keepdim = false)`
---@field kthvalue (fun(input: sh.Tensor, options: by_name.kthvalue): sh.Tensor, sh.Tensor)
---@field le (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Where input is at most other.
---@field lerp (fun(input: sh.Tensor, end: sh.Tensor, weight: number|sh.Tensor): sh.Tensor) The linear interpolation from the input to `end`. Weights of 0 and 1 return those two exactly.
---@field lerp (fun(input: sh.Tensor, options: by_name.lerp): sh.Tensor)
---@field lerp (fun(input: sh.Tensor, end: sh.Tensor, options: by_name.lerp): sh.Tensor)
---@field less (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Another name for `lt`.
---@field linalg sh.linalg Factorizations and solvers, as in `torch.linalg`.
---@field linspace (fun(start: number, stop: number, steps: integer, dtype?: string|by_name.linspace, requires_grad?: boolean|by_name.linspace): sh.Tensor) `steps` evenly spaced numbers from `start` to `stop`, both included. `linspace(start, stop, steps, dtype?, requires_grad = false)`
---@field linspace (fun(start: number, options: by_name.linspace): sh.Tensor)
---@field linspace (fun(start: number, stop: number, options: by_name.linspace): sh.Tensor)
---@field load (fun(path: string, options?: sh.LoadOptions): any, table?) Reads a file, decompressing gzip and detecting the format from the content. Returns a module for ONNX, the saved value for a checkpoint, a plan for a plan file, a table of tensors for safetensors, npz and PyTorch files, and a tensor for npy, IDX and CSV.
---@field log (fun(input: sh.Tensor): sh.Tensor) The natural logarithm.
---@field log10 (fun(input: sh.Tensor): sh.Tensor) The logarithm to base 10.
---@field log1p (fun(input: sh.Tensor): sh.Tensor) log(1 + x), accurate near 0.
---@field log2 (fun(input: sh.Tensor): sh.Tensor) The logarithm to base 2.
---@field log_softmax (fun(input: sh.Tensor, dim: integer): sh.Tensor) The logarithm of softmax, computed without overflow.
---@field logical_and (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Where both are non-zero.
---@field logical_not (fun(input: sh.Tensor): sh.Tensor) Where the elements are zero or false.
---@field logical_or (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Where either is non-zero.
---@field logical_xor (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Where exactly one is non-zero.
---@field logit (fun(input: sh.Tensor, eps?: number|by_name.logit): sh.Tensor) The inverse of `sigmoid`. With `eps`, the input is first clamped to the range from `eps` to 1 - `eps`.
---@field logsumexp (fun(input: sh.Tensor, dim?: integer|integer[]|by_name.logsumexp, keepdim?: boolean|by_name.logsumexp): sh.Tensor) The logarithm of the sum of exponentials, without overflow. `logsumexp(input, dim?, keepdim = false)`
---@field lt (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Where input is less than other.
---@field manual_seed (fun(seed: integer): any) Seeds the default generator, whose initial seed is 0, and `math.random`.
---@field masked_fill (fun(input: sh.Tensor, mask: sh.Tensor, value: any): sh.Tensor) `value` where the bool mask is true, and `input` elsewhere.
---@field masked_fill (fun(input: sh.Tensor, options: by_name.masked_fill): sh.Tensor)
---@field masked_fill (fun(input: sh.Tensor, mask: sh.Tensor, options: by_name.masked_fill): sh.Tensor)
---@field masked_scatter (fun(input: sh.Tensor, mask: sh.Tensor, source: sh.Tensor): sh.Tensor) Replaces the elements at which the mask is set with the first ones of `source`, in order.
---@field masked_scatter (fun(input: sh.Tensor, options: by_name.masked_scatter): sh.Tensor)
---@field masked_scatter (fun(input: sh.Tensor, mask: sh.Tensor, options: by_name.masked_scatter): sh.Tensor)
---@field masked_select (fun(input: sh.Tensor, mask: sh.Tensor): sh.Tensor) A vector of the elements at which the mask is set.
---@field matmul (fun(input: sh.Tensor, other: sh.Tensor): sh.Tensor) The product of two vectors, matrices or batches of matrices.
---@field matrix_exp (fun(A: sh.Tensor): sh.Tensor) The exponential of a square matrix.
---@field max (fun(input: sh.Tensor, dim?: integer|sh.Tensor|by_name.max, keepdim?: boolean|by_name.max): sh.Tensor) The largest element; or along `dim`, the largest values and their indices; or the larger of two tensors. `max(input, dim?, keepdim = false)`
---@field maximum (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) The greater of each pair.
---@field mean (fun(input: sh.Tensor, dim?: integer|integer[]|by_name.mean, keepdim?: boolean|by_name.mean): sh.Tensor) The mean of the elements, over all or some dimensions. `mean(input, dim?, keepdim = false)`
---@field median (fun(input: sh.Tensor, dim?: integer|by_name.median, keepdim?: boolean|by_name.median): sh.Tensor, sh.Tensor?) The lower median; along `dim`, its indices too. It is NaN if any element is. `median(input, dim?, keepdim = false)`
---@field memory (fun(): integer, integer) Returns the number of bytes that the library has allocated, and its peak.
---@field meshgrid (fun(...: any): sh.Tensor[]) A grid of coordinates for each vector: with `indexing = "ij"`, the first vector runs along the first dimension, and with "xy" along the second. The vectors are an array, or separate arguments.
---@field min (fun(input: sh.Tensor, dim?: integer|sh.Tensor|by_name.min, keepdim?: boolean|by_name.min): sh.Tensor) The smallest element; or along `dim`, the smallest values and their indices; or the smaller of two tensors. `min(input, dim?, keepdim = false)`
---@field minimum (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) The lesser of each pair.
---@field mm (fun(input: sh.Tensor, mat2: sh.Tensor): sh.Tensor) The product of two matrices.
---@field moveaxis (fun(input: sh.Tensor, source: integer, destination: integer): sh.Tensor) Another name for `movedim`.
---@field moveaxis (fun(input: sh.Tensor, options: by_name.moveaxis): sh.Tensor)
---@field moveaxis (fun(input: sh.Tensor, source: integer, options: by_name.moveaxis): sh.Tensor)
---@field movedim (fun(input: sh.Tensor, source: integer, destination: integer): sh.Tensor) A view in which one dimension has moved, and the others keep their order.
---@field movedim (fun(input: sh.Tensor, options: by_name.movedim): sh.Tensor)
---@field movedim (fun(input: sh.Tensor, source: integer, options: by_name.movedim): sh.Tensor)
---@field mul (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) The elementwise product.
---@field multinomial (fun(input: sh.Tensor, num_samples: integer, replacement?: boolean|by_name.multinomial, generator?: sh.Generator|by_name.multinomial): sh.Tensor) Indices drawn from each row, in proportion to its weights. `multinomial(input, num_samples, replacement = false, generator?)`
---@field multinomial (fun(input: sh.Tensor, options: by_name.multinomial): sh.Tensor)
---@field multiply (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Another name for `mul`.
---@field mv (fun(input: sh.Tensor, vec: sh.Tensor): sh.Tensor) The product of a matrix and a vector.
---@field nan_to_num (fun(input: sh.Tensor, nan?: number|by_name.nan_to_num, posinf?: number|by_name.nan_to_num, neginf?: number|by_name.nan_to_num): sh.Tensor) Replaces NaN and the infinities: by default with 0 and the limits of the type's range. `nan_to_num(input, nan = 0, posinf?, neginf?)`
---@field narrow (fun(input: sh.Tensor, dim: integer, start: integer, length: integer): sh.Tensor) A range of positions along one dimension.
---@field narrow (fun(input: sh.Tensor, options: by_name.narrow): sh.Tensor)
---@field narrow (fun(input: sh.Tensor, dim: integer, options: by_name.narrow): sh.Tensor)
---@field narrow (fun(input: sh.Tensor, dim: integer, start: integer, options: by_name.narrow): sh.Tensor)
---@field ne (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Where input differs from other.
---@field neg (fun(input: sh.Tensor): sh.Tensor) Negates each element.
---@field negative (fun(input: sh.Tensor): sh.Tensor) Another name for `neg`.
---@field nn sh.nn Layers, losses and containers, as in `torch.nn`.
---@field no_grad (fun(body?: function|sh.Module, ...: any): ...: any) Records no gradients: `sh.no_grad(function() ... end)`, or `local _ <close> = sh.no_grad()`.
---@field nonzero (fun(input: sh.Tensor): sh.Tensor) One row of indices for each element that is not 0.
---@field norm (fun(input: sh.Tensor, p?: number|by_name.norm, dim?: integer|integer[]|by_name.norm, keepdim?: boolean|by_name.norm): sh.Tensor) The p-norm of the elements, over all or some dimensions. `norm(input, p = 2, dim?, keepdim = false)`
---@field normal (fun(mean?: number|sh.Tensor|by_name.normal, std?: number|sh.Tensor|by_name.normal, size?: integer[]|by_name.normal, generator?: table|by_name.normal): sh.Tensor) Normally distributed numbers. `size` defaults to the broadcast shape of `mean` and `std`. `normal(mean = 0, std = 1, size?, generator?)`
---@field not_equal (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Another name for `ne`.
---@field ones (fun(size: integer|integer[], dtype?: string|by_name.ones, requires_grad?: boolean|by_name.ones): sh.Tensor) A tensor of zeros or ones. The size is an array, or separate integers. `ones(size, dtype?, requires_grad = false)`
---@field ones (fun(...: integer): sh.Tensor)
---@field ones (fun(size1: integer, size2: integer, options: by_name.ones): sh.Tensor)
---@field ones (fun(size1: integer, size2: integer, size3: integer, options: by_name.ones): sh.Tensor)
---@field ones (fun(size1: integer, size2: integer, size3: integer, size4: integer, options: by_name.ones): sh.Tensor)
---@field ones_like (fun(input: sh.Tensor, dtype?: string|by_name.ones_like, requires_grad?: boolean|by_name.ones_like): sh.Tensor) The same as `zeros`, `ones` or `empty`, with the input's shape and type. `ones_like(input, dtype?, requires_grad = false)`
---@field onnx sh.onnx The operators that imported ONNX models can use.
---@field optim sh.optim Optimizers, as in `torch.optim`.
---@field outer (fun(input: sh.Tensor, vec2: sh.Tensor): sh.Tensor) The outer product of two vectors.
---@field parametrizations sh.parametrizations Predefined parametrizations, as in `torch.nn.utils.parametrizations`.
---@field parametrize sh.parametrize Weights that are computed from other tensors, as in `torch.nn.utils.parametrize`.
---@field permute (fun(input: sh.Tensor, dims: integer|integer[]): sh.Tensor) Reorders the dimensions.
---@field permute (fun(input: sh.Tensor, ...: integer): sh.Tensor)
---@field pow (fun(input: sh.Tensor|number|boolean, exponent: sh.Tensor|number|boolean): sh.Tensor) The power.
---@field prod (fun(input: sh.Tensor, dim?: integer|integer[]|by_name.prod, keepdim?: boolean|by_name.prod): sh.Tensor) The product of the elements, over all or some dimensions. `prod(input, dim?, keepdim = false)`
---@field prune sh.prune Masks on single tensors, as in `torch.nn.utils.prune`. Each function adds to the existing mask.
---@field quant sh.quant Training for int8, and conversion to it, as in `torch.ao.quantization`.
---@field quantile (fun(input: sh.Tensor, q: number|sh.Tensor, dim?: integer|by_name.quantile, keepdim?: boolean|by_name.quantile, interpolation?: "linear"|"lower"|"higher"|"nearest"|"midpoint"|by_name.quantile): sh.Tensor) The quantile `q`, from 0 to 1. A vector of quantiles adds a leading dimension to the result. `quantile(input, q, dim?, keepdim = false, interpolation = "linear")`
---@field quantile (fun(input: sh.Tensor, options: by_name.quantile): sh.Tensor)
---@field quantize_linear (fun(input: sh.Tensor, scale: sh.Tensor|number|boolean, zero_point: sh.Tensor, axis?: integer|by_name.quantize_linear, quant_min?: integer|by_name.quantize_linear, quant_max?: integer|by_name.quantize_linear): sh.Tensor) The nearest levels, in the zero point's type. With an axis, each position has its own scale. `quantize_linear(input, scale, zero_point, axis = 1, quant_min = 0, quant_max = 0)`
---@field quantize_linear (fun(input: sh.Tensor, options: by_name.quantize_linear): sh.Tensor)
---@field quantize_linear (fun(input: sh.Tensor, scale: sh.Tensor|number|boolean, options: by_name.quantize_linear): sh.Tensor)
---@field rand (fun(size: integer|integer[], dtype?: string|by_name.rand, requires_grad?: boolean|by_name.rand, generator?: table|by_name.rand): sh.Tensor) Numbers drawn uniformly from 0 up to, but not including, 1. `rand(size, dtype?, requires_grad = false, generator?)`
---@field rand (fun(...: integer): sh.Tensor)
---@field rand (fun(size1: integer, size2: integer, options: by_name.rand): sh.Tensor)
---@field rand (fun(size1: integer, size2: integer, size3: integer, options: by_name.rand): sh.Tensor)
---@field rand (fun(size1: integer, size2: integer, size3: integer, size4: integer, options: by_name.rand): sh.Tensor)
---@field rand_like (fun(input: sh.Tensor, dtype?: string|by_name.rand_like, requires_grad?: boolean|by_name.rand_like, generator?: table|by_name.rand_like): sh.Tensor) Numbers drawn uniformly from 0 up to, but not including, 1. `rand_like(input, dtype?, requires_grad = false, generator?)`
---@field randint (fun(low?: integer|by_name.randint, high: integer, size: integer|integer[], dtype?: string|by_name.randint, generator?: table|by_name.randint): sh.Tensor) Integers drawn uniformly from `low` up to, but not including, `high`: `randint([low = 0,] high, size)`. `randint(low = 0, high, size, dtype = "int64", generator?)`
---@field randint (fun(low?: integer|by_name.randint, options: by_name.randint): sh.Tensor)
---@field randint (fun(low?: integer|by_name.randint, high: integer, options: by_name.randint): sh.Tensor)
---@field randint_like (fun(input: sh.Tensor, low?: integer|by_name.randint_like, high?: integer|by_name.randint_like, dtype?: string|by_name.randint_like, generator?: table|by_name.randint_like): sh.Tensor) The same in the input's shape and type: `randint_like(input, [low = 0,] high)`.
---@field randn (fun(size: integer|integer[], dtype?: string|by_name.randn, requires_grad?: boolean|by_name.randn, generator?: table|by_name.randn): sh.Tensor) Numbers drawn from the standard normal distribution. `randn(size, dtype?, requires_grad = false, generator?)`
---@field randn (fun(...: integer): sh.Tensor)
---@field randn (fun(size1: integer, size2: integer, options: by_name.randn): sh.Tensor)
---@field randn (fun(size1: integer, size2: integer, size3: integer, options: by_name.randn): sh.Tensor)
---@field randn (fun(size1: integer, size2: integer, size3: integer, size4: integer, options: by_name.randn): sh.Tensor)
---@field randn_like (fun(input: sh.Tensor, dtype?: string|by_name.randn_like, requires_grad?: boolean|by_name.randn_like, generator?: table|by_name.randn_like): sh.Tensor) Numbers drawn from the standard normal distribution. `randn_like(input, dtype?, requires_grad = false, generator?)`
---@field randperm (fun(n: integer, generator?: sh.Generator|by_name.randperm): sh.Tensor) The integers from 0 to n - 1, in a random order.
---@field ravel (fun(input: sh.Tensor): sh.Tensor) All the elements as one vector.
---@field recalibrate (fun(model: sh.Module, options: sh.LogOptions): integer) Replaces the running statistics of the model's BatchNorm layers by their means over the data.
---@field recipe (fun(declaration: (string|sh.RecipeEntry)[]): table<string, any>) Declares what a recipe does and which options it takes, and returns their values. An option's type is that of its default. The values come from the global `arg`, as in `--epochs 3`. With `--help` among them, or an invalid argument, the recipe ends here.
---@field reciprocal (fun(input: sh.Tensor): sh.Tensor) One over each element.
---@field relu (fun(input: sh.Tensor): sh.Tensor) max(x, 0).
---@field remainder (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) The remainder, with the sign of other.
---@field remove_weight_norm (fun(module: sh.Module, name?: string|by_name.remove_weight_norm): sh.Module) Converts the normalized weight back to a plain tensor. Links that were registered after the norm are kept. `remove_weight_norm(module, name = "weight")`
---@field repeat (fun(input: sh.Tensor, repeats: integer|integer[]): sh.Tensor) The same as `tile`, with a count for every dimension. `repeat` is a keyword, so `tile` is easier to write.
---@field repeat_interleave (fun(input: sh.Tensor, repeats: integer|sh.Tensor, dim?: integer|by_name.repeat_interleave): sh.Tensor) Repeats each slice along a dimension, or each element. `repeats` is one count, or one per slice.
---@field repeat_interleave (fun(input: sh.Tensor, options: by_name.repeat_interleave): sh.Tensor)
---@field report (fun(model: any, options?: sh.ReportOptions): sh.Report) Measures a module or a table of tensors. Print the result, or call its `json` or `html`.
---@field reshape (fun(input: sh.Tensor, shape: integer|integer[]): sh.Tensor) The elements in another shape, copied only if necessary.
---@field reshape (fun(input: sh.Tensor, ...: integer): sh.Tensor)
---@field rewind (fun(model: sh.Module, earlier: sh.Module|table<string, sh.Tensor>, optimizer?: table|by_name.rewind): sh.Module) Restores the earlier values of the model's parameters and buffers, including masked weights, and keeps its masks. `earlier` is a state dict or a module of the same structure. The state of `optimizer` is cleared.
---@field rewind (fun(model: sh.Module, options: by_name.rewind): sh.Module)
---@field roll (fun(input: sh.Tensor, shifts: integer|integer[], dims?: integer|integer[]|by_name.roll): sh.Tensor) Shifts the elements cyclically along `dims`, or in row-major order.
---@field roll (fun(input: sh.Tensor, options: by_name.roll): sh.Tensor)
---@field round (fun(input: sh.Tensor): sh.Tensor) Rounds to the nearest integer, with ties to even.
---@field rsqrt (fun(input: sh.Tensor): sh.Tensor) One over the square root.
---@field save (fun(value: any, path: string, options?: sh.SaveOptions): any) Writes `value` in the format that the extension of `path` selects: any value as .shears, a module as .onnx, a plan as .plan, a module or a table of tensors as .safetensors, .pt, .pth or .npz, and a tensor as .npy, .csv or .tsv. The file is replaced atomically.
---@field scatter (fun(input: sh.Tensor, dim: integer, index: sh.Tensor, src: sh.Tensor|number|boolean): sh.Tensor) Writes each value at its index along a dimension. For duplicate indices, the last write wins.
---@field scatter (fun(input: sh.Tensor, options: by_name.scatter): sh.Tensor)
---@field scatter (fun(input: sh.Tensor, dim: integer, options: by_name.scatter): sh.Tensor)
---@field scatter (fun(input: sh.Tensor, dim: integer, index: sh.Tensor, options: by_name.scatter): sh.Tensor)
---@field scatter_add (fun(input: sh.Tensor, dim: integer, index: sh.Tensor, src: sh.Tensor|number|boolean): sh.Tensor) Adds each value at its index along a dimension.
---@field scatter_add (fun(input: sh.Tensor, options: by_name.scatter_add): sh.Tensor)
---@field scatter_add (fun(input: sh.Tensor, dim: integer, options: by_name.scatter_add): sh.Tensor)
---@field scatter_add (fun(input: sh.Tensor, dim: integer, index: sh.Tensor, options: by_name.scatter_add): sh.Tensor)
---@field schedule sh.schedule Sparsity as a function of the step, for `sh.Pruner`. `p` is `(step - start) / (finish - start)`.
---@field select (fun(input: sh.Tensor, dim: integer, index: integer): sh.Tensor) The slice at one position, without that dimension.
---@field select (fun(input: sh.Tensor, options: by_name.select): sh.Tensor)
---@field select (fun(input: sh.Tensor, dim: integer, options: by_name.select): sh.Tensor)
---@field sensitivity (fun(model: sh.Module, measure?: function|sh.Module|by_name.sensitivity, data?: any|by_name.sensitivity, loss?: function|sh.Module|by_name.sensitivity, example?: sh.Tensor|any[]|by_name.sensitivity, sparsities?: any[]|by_name.sensitivity, criterion?: any|by_name.sensitivity, pattern?: any|by_name.sensitivity, include?: any|by_name.sensitivity, exclude?: any|by_name.sensitivity): sh.SensitivityTable) Prunes each target individually to each sparsity, measures the model in eval mode, and restores it. The cost is the increase of the loss on `data` or of `measure(model)`, or else the relative L2 change of the first output on `example`. `sparsities` are totals: by default 0.5, 0.7, 0.8, 0.9 and 0.95, or that of an N:M pattern. The other options are a Pruner's, except that criteria cannot use gradients. `sensitivity(model, measure?, data?, loss?, example?, sparsities?, criterion = "magnitude", pattern = "unstructured", include?, exclude?)`
---@field set_grad_enabled (fun(enabled: boolean, body?: function|sh.Module, ...: any): ...: any) Enables or disables gradient recording: during a call of `body`, whose results it returns; or without `body`, until the returned value is closed. The mode belongs to the running coroutine.
---@field set_rng_state (fun(new_state: sh.Tensor): any) Restores the default random generator to a state from `sh.get_rng_state`.
---@field shrink (fun(model: sh.Module, options?: sh.ShrinkOptions): sh.ShrinkReport) Removes, in place, the channels that are constant or unused. The model's outputs do not change, unless `approximate` is true. On failure, the model is left unchanged.
---@field sigmoid (fun(input: sh.Tensor): sh.Tensor) 1 / (1 + exp(-x)).
---@field sign (fun(input: sh.Tensor): sh.Tensor) -1, 0 or 1.
---@field sin (fun(input: sh.Tensor): sh.Tensor) The sine.
---@field sinh (fun(input: sh.Tensor): sh.Tensor) The hyperbolic sine.
---@field slice (fun(input: sh.Tensor, dim: integer, first?: integer|by_name.slice, last?: integer|by_name.slice, step?: integer|by_name.slice): sh.Tensor) Every step-th position from first to last, both included, as in string.sub. `slice(input, dim, first = 1, last = -1, step = 1)`
---@field slice (fun(input: sh.Tensor, options: by_name.slice): sh.Tensor)
---@field softmax (fun(input: sh.Tensor, dim: integer): sh.Tensor) Exponentials, scaled to sum to 1 along a dimension.
---@field sort (fun(input: sh.Tensor, dim?: integer|by_name.sort, descending?: boolean|by_name.sort, stable?: boolean|by_name.sort): sh.Tensor, sh.Tensor) The sorted values and their indices. The sort is always stable. `sort(input, dim = -1, descending = false, stable = false)`
---@field sparse_coo_tensor (fun(indices: sh.Tensor|any[], values: sh.Tensor|any[], size: any[]): sh.SparseTensor) A sparse tensor from the positions and values of its entries, as tensors or nested arrays.
---@field sparse_coo_tensor (fun(indices: sh.Tensor|any[], options: by_name.sparse_coo_tensor): sh.SparseTensor)
---@field sparse_coo_tensor (fun(indices: sh.Tensor|any[], values: sh.Tensor|any[], options: by_name.sparse_coo_tensor): sh.SparseTensor)
---@field sparsifier sh.sparsifier The classes of `torch.ao.pruning`, on the same masks as `sh.prune`.
---@field sparsity (fun(model: sh.Module|table<string, sh.Tensor>, options?: {include: sh.Selectors?, exclude: sh.Selectors?}): number, sh.SparsityTable) Returns the fraction of zeros in the default targets of a module or tensor table, and one row per tensor.
---@field split (fun(input: sh.Tensor, split_size: integer|integer[], dim?: integer|by_name.split): sh.Tensor[]) Views of the listed lengths along a dimension; or of one length, where the last may be shorter. `split(input, split_size, dim = 1)`
---@field split (fun(input: sh.Tensor, options: by_name.split): sh.Tensor[])
---@field sqrt (fun(input: sh.Tensor): sh.Tensor) The square root.
---@field square (fun(input: sh.Tensor): sh.Tensor) The square.
---@field squeeze (fun(input: sh.Tensor, dim?: integer|integer[]|by_name.squeeze): sh.Tensor) Removes the dimensions of size 1 among dim, or among all by default.
---@field squeeze (fun(input: sh.Tensor, ...: integer): sh.Tensor)
---@field squeeze (fun(input: sh.Tensor, size1: integer, size2: integer, options: by_name.squeeze): sh.Tensor)
---@field squeeze (fun(input: sh.Tensor, size1: integer, size2: integer, size3: integer, options: by_name.squeeze): sh.Tensor)
---@field squeeze (fun(input: sh.Tensor, size1: integer, size2: integer, size3: integer, size4: integer, options: by_name.squeeze): sh.Tensor)
---@field stack (fun(tensors: sh.Tensor[], dim?: integer|by_name.stack): sh.Tensor) Joins tensors of one shape along a new dimension. `stack(tensors, dim = 1)`
---@field std (fun(input: sh.Tensor, dim?: integer|integer[]|by_name.std, unbiased?: boolean|by_name.std, keepdim?: boolean|by_name.std, correction?: number|by_name.std): sh.Tensor) The standard deviation, with the arguments of `var`. `std(input, dim?, unbiased = true, keepdim = false, correction?)`
---@field sub (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean, alpha?: number|by_name.sub): sh.Tensor) input - alpha * other. `sub(input, other, alpha = 1)`
---@field sub (fun(input: sh.Tensor|number|boolean, options: by_name.sub): sh.Tensor)
---@field subtract (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean, alpha?: number|by_name.subtract): sh.Tensor) Another name for `sub`. `subtract(input, other, alpha = 1)`
---@field subtract (fun(input: sh.Tensor|number|boolean, options: by_name.subtract): sh.Tensor)
---@field sum (fun(input: sh.Tensor, dim?: integer|integer[]|by_name.sum, keepdim?: boolean|by_name.sum): sh.Tensor) The sum of the elements, over all or some dimensions. `sum(input, dim?, keepdim = false)`
---@field swapaxes (fun(input: sh.Tensor, dim0: integer, dim1: integer): sh.Tensor) Another name for `transpose`.
---@field swapaxes (fun(input: sh.Tensor, options: by_name.swapaxes): sh.Tensor)
---@field swapaxes (fun(input: sh.Tensor, dim0: integer, options: by_name.swapaxes): sh.Tensor)
---@field t (fun(input: sh.Tensor): sh.Tensor) The transpose of a matrix. Vectors and scalars are unchanged.
---@field take (fun(input: sh.Tensor, index: sh.Tensor): sh.Tensor) The elements at these row-major indices, in the shape of `index`.
---@field tan (fun(input: sh.Tensor): sh.Tensor) The tangent.
---@field tanh (fun(input: sh.Tensor): sh.Tensor) The hyperbolic tangent.
---@field tensor (fun(data: any, dtype?: string|by_name.tensor, requires_grad?: boolean|by_name.tensor): sh.Tensor) A new tensor from a number, nested arrays of numbers or booleans, or a tensor. Numbers become float32. `tensor(data, dtype?, requires_grad = false)`
---@field tile (fun(input: sh.Tensor, dims: integer|integer[]): sh.Tensor) Repeats the entire tensor along its last dimensions.
---@field tile (fun(input: sh.Tensor, ...: integer): sh.Tensor)
---@field topk (fun(input: sh.Tensor, k: integer, dim?: integer|by_name.topk, largest?: boolean|by_name.topk, sorted?: boolean|by_name.topk): sh.Tensor, sh.Tensor) The `k` largest or smallest values and their indices, always in order. Ties are broken by the lower index. `topk(input, k, dim = -1, largest = true, sorted = true)`
---@field topk (fun(input: sh.Tensor, options: by_name.topk): sh.Tensor, sh.Tensor)
---@field trace (fun(model: sh.Module|function, options?: sh.TraceOptions): sh.Module) Two functions share this name. `sh.trace(model)` records the model's operators as a module that shares its weights and children; the model, its buffers and the random state are unchanged. `sh.trace(matrix)` is `torch.trace`: it returns the sum of the diagonal, as a tensor.
---@field train (fun(options: sh.TrainOptions): sh.TrainMetrics[]) Trains a model, and steps its scheduler and its pruner. With `checkpoint`, a resumed run is bit-identical.
---@field transpose (fun(input: sh.Tensor, dim0: integer, dim1: integer): sh.Tensor) Swaps two dimensions.
---@field transpose (fun(input: sh.Tensor, options: by_name.transpose): sh.Tensor)
---@field transpose (fun(input: sh.Tensor, dim0: integer, options: by_name.transpose): sh.Tensor)
---@field tril (fun(input: sh.Tensor, diagonal?: integer|by_name.tril): sh.Tensor) Zeroes each matrix above a diagonal. `tril(input, diagonal = 0)`
---@field triu (fun(input: sh.Tensor, diagonal?: integer|by_name.triu): sh.Tensor) Zeroes each matrix below a diagonal. `triu(input, diagonal = 0)`
---@field true_divide (fun(input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) Another name for `div`.
---@field trunc (fun(input: sh.Tensor): sh.Tensor) Rounds toward zero.
---@field unbind (fun(input: sh.Tensor, dim?: integer|by_name.unbind): sh.Tensor[]) A view of each position along a dimension, without that dimension. `unbind(input, dim = 1)`
---@field unflatten (fun(input: sh.Tensor, dim: integer, sizes: integer|integer[]): sh.Tensor) Splits one dimension into several.
---@field unflatten (fun(input: sh.Tensor, options: by_name.unflatten): sh.Tensor)
---@field unflatten (fun(input: sh.Tensor, dim: integer, options: by_name.unflatten): sh.Tensor)
---@field unfold (fun(input: sh.Tensor, dimension: integer, size: integer, step: integer): sh.Tensor) Windows along one dimension, each laid out in a new last dimension.
---@field unfold (fun(input: sh.Tensor, options: by_name.unfold): sh.Tensor)
---@field unfold (fun(input: sh.Tensor, dimension: integer, options: by_name.unfold): sh.Tensor)
---@field unfold (fun(input: sh.Tensor, dimension: integer, size: integer, options: by_name.unfold): sh.Tensor)
---@field unique (fun(input: sh.Tensor, sorted?: boolean|by_name.unique, return_inverse?: boolean|by_name.unique, return_counts?: boolean|by_name.unique): sh.Tensor, sh.Tensor?, sh.Tensor?) The distinct values, always in order; on request, each element's index among them, and their counts. `unique(input, sorted = true, return_inverse = false, return_counts = false)`
---@field unsqueeze (fun(input: sh.Tensor, dim: integer): sh.Tensor) Inserts a dimension of size 1.
---@field var (fun(input: sh.Tensor, dim?: integer|integer[]|by_name.var, unbiased?: boolean|by_name.var, keepdim?: boolean|by_name.var, correction?: number|by_name.var): sh.Tensor) The variance. The divisor is the count less `correction`, which is 1 unless `unbiased` is false. `var(input, dim?, unbiased = true, keepdim = false, correction?)`
---@field weight_norm (fun(module: sh.Module, name?: string|by_name.weight_norm, dim?: integer|boolean|by_name.weight_norm): sh.Module) Splits a weight into `weight_g`, one norm for each index along `dim`, and `weight_v`, and keeps its value. With `dim = false`, or -1 as in PyTorch, there is a single norm. `weight_norm(module, name = "weight", dim = 1)`
---@field where (fun(condition: sh.Tensor, input: sh.Tensor|number|boolean, other: sh.Tensor|number|boolean): sh.Tensor) input where the condition holds, and other elsewhere.
---@field where (fun(condition: sh.Tensor, options: by_name.where): sh.Tensor)
---@field where (fun(condition: sh.Tensor, input: sh.Tensor|number|boolean, options: by_name.where): sh.Tensor)
---@field zeros (fun(size: integer|integer[], dtype?: string|by_name.zeros, requires_grad?: boolean|by_name.zeros): sh.Tensor) A tensor of zeros or ones. The size is an array, or separate integers. `zeros(size, dtype?, requires_grad = false)`
---@field zeros (fun(...: integer): sh.Tensor)
---@field zeros (fun(size1: integer, size2: integer, options: by_name.zeros): sh.Tensor)
---@field zeros (fun(size1: integer, size2: integer, size3: integer, options: by_name.zeros): sh.Tensor)
---@field zeros (fun(size1: integer, size2: integer, size3: integer, size4: integer, options: by_name.zeros): sh.Tensor)
---@field zeros_like (fun(input: sh.Tensor, dtype?: string|by_name.zeros_like, requires_grad?: boolean|by_name.zeros_like): sh.Tensor) The same as `zeros`, `ones` or `empty`, with the input's shape and type. `zeros_like(input, dtype?, requires_grad = false)`

---Gradient computation, and operators with custom gradients.
---@class sh.autograd
---@field Function sh.Function.class The base of functions with a custom gradient. A subclass defines `forward(ctx, ...)` and `backward(ctx, ...)`, which returns a gradient or nil per argument, and is called as `Subclass.apply(...)`.
---@field backward (fun(tensors: sh.Tensor|any[], grad_tensors?: sh.Tensor|any[]|by_name.autograd.backward, retain_graph?: boolean|by_name.autograd.backward, create_graph?: boolean|by_name.autograd.backward): any) Adds the gradients of `tensors` to the `grad` of each leaf they depend on. `create_graph` must be false. `backward(tensors, grad_tensors?, retain_graph = false, create_graph = false)`
---@field grad (fun(outputs: sh.Tensor|any[], inputs: sh.Tensor|any[], grad_outputs?: sh.Tensor|any[]|by_name.autograd.grad, retain_graph?: boolean|by_name.autograd.grad, create_graph?: boolean|by_name.autograd.grad, allow_unused?: boolean|by_name.autograd.grad): sh.Tensor[]) The gradients of `outputs` with respect to each of `inputs`. No `grad` field is modified. With `allow_unused`, an input that the outputs do not depend on gets zeros. `grad(outputs, inputs, grad_outputs?, retain_graph = false, create_graph = false, allow_unused = false)`
---@field grad (fun(outputs: sh.Tensor|any[], options: by_name.autograd.grad): sh.Tensor[])

---Batches from tensors.
---@class sh.data
---@field Loader sh.Loader.class Splits tensors into batches along their first dimension. `Loader(tensors, batch_size = 1, shuffle = false, drop_last = false, generator?)`

---The data of the bundled recipes.
---@class sh.datasets
---@field characters (fun(path?: string|by_name.datasets.characters, length?: integer|by_name.datasets.characters, limit?: integer|by_name.datasets.characters): sh.Tensor[], sh.Tensor[], string) Splits the first `limit` bytes of a text file into windows of `length`. A split is `{tokens, next tokens}`, both of shape [windows, length]; the last tenth of the windows is the test split. `characters(path = "/usr/share/games/fortunes/cookie", length = 64, limit?)`
---@field fashion_mnist (fun(folder?: string|by_name.datasets.fashion_mnist, limit?: integer|by_name.datasets.fashion_mnist): sh.Tensor[], sh.Tensor[]) Reads Fashion-MNIST, or any data set in its format. Each split is `{images, labels}`, with at most `limit` examples; an image is a row of values from 0 to 1. `fashion_mnist(folder = "/usr/share/datasets/fashion-mnist", limit?)`

---Factorizations and solvers, as in `torch.linalg`.
---@class sh.linalg
---@field cholesky (fun(A: sh.Tensor, upper?: boolean|by_name.linalg.cholesky): sh.Tensor) The lower triangular L with A = L L^T, or its transpose if `upper`. Only that triangle of A is read. `cholesky(A, upper = false)`
---@field eigh (fun(A: sh.Tensor, UPLO?: "L"|"U"|by_name.linalg.eigh): sh.Tensor, sh.Tensor) The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns. One triangle is read. `eigh(A, UPLO = "L")`
---@field eigvalsh (fun(A: sh.Tensor, UPLO?: "L"|"U"|by_name.linalg.eigvalsh): sh.Tensor) Only the eigenvalues. `eigvalsh(A, UPLO = "L")`
---@field householder_product (fun(A: sh.Tensor, tau: sh.Tensor): sh.Tensor) The first columns of the product of the reflections I - tau v v^T. Each v is 1 on A's diagonal, and under it the same as A's column.
---@field inv (fun(A: sh.Tensor): sh.Tensor) The inverse. A singular matrix is an error.
---@field matrix_exp (fun(A: sh.Tensor): sh.Tensor) The exponential of a square matrix.
---@field qr (fun(A: sh.Tensor, mode?: "reduced"|"complete"|"r"|by_name.linalg.qr): sh.Tensor, sh.Tensor) Q with orthonormal columns and an upper triangular R, whose product is A. In mode "r", Q is empty. `qr(A, mode = "reduced")`
---@field solve (fun(A: sh.Tensor, B: sh.Tensor, left?: boolean|by_name.linalg.solve): sh.Tensor) The X for which A X = B, or X A = B if `left` is false. B may be a vector, or one vector for each matrix. `solve(A, B, left = true)`
---@field solve (fun(A: sh.Tensor, options: by_name.linalg.solve): sh.Tensor)
---@field solve_triangular (fun(A: sh.Tensor, B: sh.Tensor, upper: boolean, left?: boolean|by_name.linalg.solve_triangular, unitriangular?: boolean|by_name.linalg.solve_triangular): sh.Tensor) The same for a triangular A, whose other triangle is not read; nor is its diagonal, if `unitriangular`. `solve_triangular(A, B, upper, left = true, unitriangular = false)`
---@field solve_triangular (fun(A: sh.Tensor, options: by_name.linalg.solve_triangular): sh.Tensor)
---@field solve_triangular (fun(A: sh.Tensor, B: sh.Tensor, options: by_name.linalg.solve_triangular): sh.Tensor)
---@field svd (fun(A: sh.Tensor, full_matrices?: boolean|by_name.linalg.svd): sh.Tensor, sh.Tensor, sh.Tensor) U, the descending singular values S, and Vh, with A = U diag(S) Vh. `svd(A, full_matrices = true)`
---@field svdvals (fun(A: sh.Tensor): sh.Tensor) Only the singular values.

---Layers, losses and containers, as in `torch.nn`.
---@class sh.nn
---@field AdaptiveAvgPool1d sh.nn.AdaptiveAvgPool1d.class Average pooling to `output_size`, in which `false` keeps the input's size.
---@field AdaptiveAvgPool2d sh.nn.AdaptiveAvgPool2d.class Average pooling to `output_size`, in which `false` keeps the input's size.
---@field AdaptiveAvgPool3d sh.nn.AdaptiveAvgPool3d.class Average pooling to `output_size`, in which `false` keeps the input's size.
---@field AdaptiveMaxPool1d sh.nn.AdaptiveMaxPool1d.class Max pooling to `output_size`, in which `false` keeps the input's size. `AdaptiveMaxPool1d(output_size, return_indices = false)`
---@field AdaptiveMaxPool2d sh.nn.AdaptiveMaxPool2d.class Max pooling to `output_size`, in which `false` keeps the input's size. `AdaptiveMaxPool2d(output_size, return_indices = false)`
---@field AdaptiveMaxPool3d sh.nn.AdaptiveMaxPool3d.class Max pooling to `output_size`, in which `false` keeps the input's size. `AdaptiveMaxPool3d(output_size, return_indices = false)`
---@field AvgPool1d sh.nn.AvgPool1d.class The mean of each window. `stride` is `kernel_size` by default. `AvgPool1d(kernel_size, stride?, padding = 0, ceil_mode = false, count_include_pad = true, divisor_override?)`
---@field AvgPool2d sh.nn.AvgPool2d.class The mean of each window. `stride` is `kernel_size` by default. `AvgPool2d(kernel_size, stride?, padding = 0, ceil_mode = false, count_include_pad = true, divisor_override?)`
---@field AvgPool3d sh.nn.AvgPool3d.class The mean of each window. `stride` is `kernel_size` by default. `AvgPool3d(kernel_size, stride?, padding = 0, ceil_mode = false, count_include_pad = true, divisor_override?)`
---@field BCELoss sh.nn.BCELoss.class Binary cross-entropy of probabilities. `BCELoss(weight?, reduction = "mean")`
---@field BCEWithLogitsLoss sh.nn.BCEWithLogitsLoss.class Binary cross-entropy of logits. `BCEWithLogitsLoss(weight?, reduction = "mean", pos_weight?)`
---@field BatchNorm1d sh.nn.BatchNorm1d.class Normalizes each channel by the batch statistics in training, and by the running statistics in evaluation. With `momentum = false`, those are cumulative averages. `BatchNorm1d(num_features, eps = 1e-5, momentum = 0.1, affine = true, track_running_stats = true)`
---@field BatchNorm2d sh.nn.BatchNorm2d.class Normalizes each channel by the batch statistics in training, and by the running statistics in evaluation. With `momentum = false`, those are cumulative averages. `BatchNorm2d(num_features, eps = 1e-5, momentum = 0.1, affine = true, track_running_stats = true)`
---@field BatchNorm3d sh.nn.BatchNorm3d.class Normalizes each channel by the batch statistics in training, and by the running statistics in evaluation. With `momentum = false`, those are cumulative averages. `BatchNorm3d(num_features, eps = 1e-5, momentum = 0.1, affine = true, track_running_stats = true)`
---@field ConstantPad1d sh.nn.ConstantPad1d.class Pads with `value`.
---@field ConstantPad2d sh.nn.ConstantPad2d.class Pads with `value`.
---@field ConstantPad3d sh.nn.ConstantPad3d.class Pads with `value`.
---@field Conv1d sh.nn.Conv1d.class A convolution over [batch, channels, ...], or over one sample. `padding` may be "same" or "valid". `Conv1d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true, padding_mode = "zeros")`
---@field Conv2d sh.nn.Conv2d.class A convolution over [batch, channels, ...], or over one sample. `padding` may be "same" or "valid". `Conv2d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true, padding_mode = "zeros")`
---@field Conv3d sh.nn.Conv3d.class A convolution over [batch, channels, ...], or over one sample. `padding` may be "same" or "valid". `Conv3d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true, padding_mode = "zeros")`
---@field ConvTranspose1d sh.nn.ConvTranspose1d.class A transposed convolution: each input contributes to a window of outputs. `ConvTranspose1d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, output_padding = 0, groups = 1, bias = true, dilation = 1, padding_mode = "zeros")`
---@field ConvTranspose2d sh.nn.ConvTranspose2d.class A transposed convolution: each input contributes to a window of outputs. `ConvTranspose2d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, output_padding = 0, groups = 1, bias = true, dilation = 1, padding_mode = "zeros")`
---@field ConvTranspose3d sh.nn.ConvTranspose3d.class A transposed convolution: each input contributes to a window of outputs. `ConvTranspose3d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, output_padding = 0, groups = 1, bias = true, dilation = 1, padding_mode = "zeros")`
---@field CosineSimilarity sh.nn.CosineSimilarity.class The cosine of the angle between two tensors along `dim`. `CosineSimilarity(dim = 2, eps = 1e-8)`
---@field CrossEntropyLoss sh.nn.CrossEntropyLoss.class Cross-entropy between logits, with classes along dimension 2, and labels or probabilities. `CrossEntropyLoss(weight?, ignore_index = -100, reduction = "mean", label_smoothing = 0)`
---@field Dropout sh.nn.Dropout.class In training, zeroes each element with probability `p`, and scales up the rest. `Dropout(p = 0.5, inplace = false)`
---@field Dropout1d sh.nn.Dropout1d.class As `Dropout`, but zeroes entire channels. `Dropout1d(p = 0.5, inplace = false)`
---@field Dropout2d sh.nn.Dropout2d.class As `Dropout`, but zeroes entire channels. `Dropout2d(p = 0.5, inplace = false)`
---@field Dropout3d sh.nn.Dropout3d.class As `Dropout`, but zeroes entire channels. `Dropout3d(p = 0.5, inplace = false)`
---@field ELU sh.nn.ELU.class x above 0, and `alpha` times (exp(x) - 1) below. `ELU(alpha = 1, inplace = false)`
---@field Embedding sh.nn.Embedding.class A lookup table of vectors, indexed from 0. Gradients are always dense, so `sparse = true` only warns. `Embedding(num_embeddings, embedding_dim, padding_idx?, max_norm?, norm_type = 2, scale_grad_by_freq = false, sparse = false)`
---@field EmbeddingBag sh.nn.EmbeddingBag.class Looks up bags of indices, and returns the sum, mean or maximum of each bag's vectors. `EmbeddingBag(num_embeddings, embedding_dim, max_norm?, norm_type = 2, scale_grad_by_freq = false, mode = "mean", sparse = false, include_last_offset = false, padding_idx?)`
---@field Flatten sh.nn.Flatten.class Flattens the dimensions from `start_dim` to `end_dim`. `Flatten(start_dim = 2, end_dim = -1)`
---@field GELU sh.nn.GELU.class x times the standard normal CDF of x, exact or approximated with tanh. `GELU(approximate = "none")`
---@field GLU sh.nn.GLU.class The first half along `dim`, times the sigmoid of the second. `GLU(dim = -1)`
---@field GRU sh.nn.GRU.class A stack of gated recurrent units over a whole sequence. The gates are reset, update and new. `GRU(input_size, hidden_size, num_layers = 1, bias = true, batch_first = false, dropout = 0, bidirectional = false, linear_before_reset = true, reverse = false)`
---@field GRUCell sh.nn.GRUCell.class One step of a GRU. `GRUCell(input_size, hidden_size, bias = true, linear_before_reset = true)`
---@field GroupNorm sh.nn.GroupNorm.class Normalizes each group of channels of each sample, then scales and shifts each channel. `GroupNorm(num_groups, num_channels, eps = 1e-5, affine = true)`
---@field Hardsigmoid sh.nn.Hardsigmoid.class x / 6 + 1 / 2, clamped between 0 and 1. `Hardsigmoid(inplace = false)`
---@field Hardswish sh.nn.Hardswish.class x times hardsigmoid(x). `Hardswish(inplace = false)`
---@field Hardtanh sh.nn.Hardtanh.class Clamps between `min_val` and `max_val`. `Hardtanh(min_val = -1, max_val = 1, inplace = false)`
---@field HuberLoss sh.nn.HuberLoss.class Half the squared difference up to `delta`, and linear above it. `HuberLoss(reduction = "mean", delta = 1)`
---@field Identity sh.nn.Identity.class Returns its inputs.
---@field InstanceNorm1d sh.nn.InstanceNorm1d.class Normalizes each channel of each sample by its own statistics. `InstanceNorm1d(num_features, eps = 1e-5, momentum = 0.1, affine = false, track_running_stats = false)`
---@field InstanceNorm2d sh.nn.InstanceNorm2d.class Normalizes each channel of each sample by its own statistics. `InstanceNorm2d(num_features, eps = 1e-5, momentum = 0.1, affine = false, track_running_stats = false)`
---@field InstanceNorm3d sh.nn.InstanceNorm3d.class Normalizes each channel of each sample by its own statistics. `InstanceNorm3d(num_features, eps = 1e-5, momentum = 0.1, affine = false, track_running_stats = false)`
---@field KLDivLoss sh.nn.KLDivLoss.class The Kullback-Leibler divergence of a target distribution from log-probabilities. `KLDivLoss(reduction = "mean", log_target = false)`
---@field L1Loss sh.nn.L1Loss.class The absolute difference. `L1Loss(reduction = "mean")`
---@field LSTM sh.nn.LSTM.class A stack of LSTM layers over a whole sequence. The gates are input, forget, cell and output. `LSTM(input_size, hidden_size, num_layers = 1, bias = true, batch_first = false, dropout = 0, bidirectional = false, proj_size = 0, reverse = false)`
---@field LSTMCell sh.nn.LSTMCell.class One step of an LSTM. `LSTMCell(input_size, hidden_size, bias = true)`
---@field LayerNorm sh.nn.LayerNorm.class Normalizes over the trailing dimensions, then scales and shifts each element. `LayerNorm(normalized_shape, eps = 1e-5, elementwise_affine = true, bias = true)`
---@field LeakyReLU sh.nn.LeakyReLU.class x above 0, and `negative_slope` times x below. `LeakyReLU(negative_slope = 0.01, inplace = false)`
---@field Linear sh.nn.Linear.class The input times the transposed `weight`, plus `bias`. `Linear(in_features, out_features, bias = true)`
---@field LogSigmoid sh.nn.LogSigmoid.class The logarithm of sigmoid(x).
---@field LogSoftmax sh.nn.LogSoftmax.class The logarithm of the softmax along `dim`.
---@field MSELoss sh.nn.MSELoss.class The squared difference. `MSELoss(reduction = "mean")`
---@field MaxPool1d sh.nn.MaxPool1d.class The maximum of each window. `stride` is `kernel_size` by default. `MaxPool1d(kernel_size, stride?, padding = 0, dilation = 1, return_indices = false, ceil_mode = false)`
---@field MaxPool2d sh.nn.MaxPool2d.class The maximum of each window. `stride` is `kernel_size` by default. `MaxPool2d(kernel_size, stride?, padding = 0, dilation = 1, return_indices = false, ceil_mode = false)`
---@field MaxPool3d sh.nn.MaxPool3d.class The maximum of each window. `stride` is `kernel_size` by default. `MaxPool3d(kernel_size, stride?, padding = 0, dilation = 1, return_indices = false, ceil_mode = false)`
---@field Mish sh.nn.Mish.class x times tanh(softplus(x)). `Mish(inplace = false)`
---@field Module sh.Module.class The base of layers, models and links. A class that extends it sets its members in `init`, and defines `forward`.
---@field ModuleDict sh.nn.ModuleDict.class Modules by name, in insertion order.
---@field ModuleList sh.nn.ModuleList.class Modules by index, for use in a custom `forward`.
---@field MultiheadAttention sh.nn.MultiheadAttention.class Multi-head attention, with projections of the query, key, value and output. `MultiheadAttention(embed_dim, num_heads, dropout = 0, bias = true, add_bias_kv = false, add_zero_attn = false, kdim?, vdim?, batch_first = false)`
---@field NLLLoss sh.nn.NLLLoss.class The negative log-likelihood of each label, from log-probabilities. `NLLLoss(weight?, ignore_index = -100, reduction = "mean")`
---@field PReLU sh.nn.PReLU.class x above 0, and a learned slope times x below. The slope is shared, or per channel. The argument `init` is stored in the field `initial_slope`. `PReLU(num_parameters = 1, init = 0.25)`
---@field Parameter (fun(data: any, requires_grad?: boolean|by_name.nn.Parameter): any) A tensor that becomes a module's parameter when it is assigned to one of its fields. It shares the elements of `data`, and requires gradients by default if it is float32.
---@field ParameterDict sh.nn.ParameterDict.class Parameters by name, in insertion order.
---@field ParameterList sh.nn.ParameterList.class Parameters by index.
---@field RMSNorm sh.nn.RMSNorm.class Divides by the root mean square over the trailing dimensions, then scales each element. `RMSNorm(normalized_shape, eps?, elementwise_affine = true)`
---@field RNN sh.nn.RNN.class A stack of simple recurrent layers over a whole sequence, in one direction or both. `RNN(input_size, hidden_size, num_layers = 1, nonlinearity = "tanh", bias = true, batch_first = false, dropout = 0, bidirectional = false, reverse = false)`
---@field RNNCell sh.nn.RNNCell.class One step of a simple recurrent layer. `RNNCell(input_size, hidden_size, bias = true, nonlinearity = "tanh")`
---@field ReLU sh.nn.ReLU.class max(x, 0). `ReLU(inplace = false)`
---@field ReLU6 sh.nn.ReLU6.class Clamps between 0 and 6. `ReLU6(inplace = false)`
---@field ReflectionPad1d sh.nn.ReflectionPad1d.class Pads with the mirror image of the input.
---@field ReflectionPad2d sh.nn.ReflectionPad2d.class Pads with the mirror image of the input.
---@field ReflectionPad3d sh.nn.ReflectionPad3d.class Pads with the mirror image of the input.
---@field ReplicationPad1d sh.nn.ReplicationPad1d.class Pads with copies of the edge.
---@field ReplicationPad2d sh.nn.ReplicationPad2d.class Pads with copies of the edge.
---@field ReplicationPad3d sh.nn.ReplicationPad3d.class Pads with copies of the edge.
---@field SELU sh.nn.SELU.class A scaled ELU that preserves a mean of 0 and a variance of 1. `SELU(inplace = false)`
---@field Sequential sh.nn.Sequential.class Modules that run in sequence.
---@field SiLU sh.nn.SiLU.class x times sigmoid(x). `SiLU(inplace = false)`
---@field Sigmoid sh.nn.Sigmoid.class 1 / (1 + exp(-x)).
---@field SmoothL1Loss sh.nn.SmoothL1Loss.class The absolute difference, made quadratic below `beta`. `SmoothL1Loss(reduction = "mean", beta = 1)`
---@field Softmax sh.nn.Softmax.class Exponentials, scaled to a sum of 1 along `dim`.
---@field Softplus sh.nn.Softplus.class log(1 + exp(`beta` x)) / `beta`, or x itself where `beta` x is above `threshold`. `Softplus(beta = 1, threshold = 20)`
---@field Softsign sh.nn.Softsign.class x / (1 + abs(x)).
---@field Tanh sh.nn.Tanh.class The hyperbolic tangent.
---@field TransformerEncoder sh.nn.TransformerEncoder.class A stack of copies of `encoder_layer`, with an optional final `norm`. The last two arguments select a fast path in PyTorch, and are ignored.
---@field TransformerEncoderLayer sh.nn.TransformerEncoderLayer.class Self-attention and a feed-forward block, each with a residual connection and a LayerNorm. `TransformerEncoderLayer(d_model, nhead, dim_feedforward = 2048, dropout = 0.1, activation = "relu", layer_norm_eps = 1e-5, batch_first = false, norm_first = false, bias = true)`
---@field Unflatten sh.nn.Unflatten.class Splits the dimension `dim` into several.
---@field Upsample sh.nn.Upsample.class Resizes the dimensions after the batch and the channels, to `size` or by `scale_factor`. `Upsample(size?, scale_factor?, mode = "nearest", align_corners?, recompute_scale_factor?)`
---@field ZeroPad1d sh.nn.ZeroPad1d.class Pads with zeros. `padding` is one amount, or two for each dimension, starting from the last.
---@field ZeroPad2d sh.nn.ZeroPad2d.class Pads with zeros. `padding` is one amount, or two for each dimension, starting from the last.
---@field ZeroPad3d sh.nn.ZeroPad3d.class Pads with zeros. `padding` is one amount, or two for each dimension, starting from the last.
---@field functional sh.nn.functional The functional forms of the layers, which take their weights as arguments.
---@field init sh.nn.init Initializers: each fills a tensor in place, and returns it.
---@field utils sh.nn.utils Gradient clipping and sequence packing. PyTorch's other names here are aliases of those in `sh`.

---The functional forms of the layers, which take their weights as arguments.
---@class sh.nn.functional
---@field adaptive_avg_pool1d (fun(input: sh.Tensor, output_size: integer|any[]): sh.Tensor) Average pooling down to a given size.
---@field adaptive_avg_pool2d (fun(input: sh.Tensor, output_size: integer|any[]): sh.Tensor) Average pooling down to a given size.
---@field adaptive_avg_pool3d (fun(input: sh.Tensor, output_size: integer|any[]): sh.Tensor) Average pooling down to a given size.
---@field adaptive_max_pool1d (fun(input: sh.Tensor, output_size: integer|any[], return_indices?: boolean|by_name.nn.functional.adaptive_max_pool1d): sh.Tensor) Max pooling down to a given size. `adaptive_max_pool1d(input, output_size, return_indices = false)`
---@field adaptive_max_pool1d (fun(input: sh.Tensor, options: by_name.nn.functional.adaptive_max_pool1d): sh.Tensor)
---@field adaptive_max_pool2d (fun(input: sh.Tensor, output_size: integer|any[], return_indices?: boolean|by_name.nn.functional.adaptive_max_pool2d): sh.Tensor) Max pooling down to a given size. `adaptive_max_pool2d(input, output_size, return_indices = false)`
---@field adaptive_max_pool2d (fun(input: sh.Tensor, options: by_name.nn.functional.adaptive_max_pool2d): sh.Tensor)
---@field adaptive_max_pool3d (fun(input: sh.Tensor, output_size: integer|any[], return_indices?: boolean|by_name.nn.functional.adaptive_max_pool3d): sh.Tensor) Max pooling down to a given size. `adaptive_max_pool3d(input, output_size, return_indices = false)`
---@field adaptive_max_pool3d (fun(input: sh.Tensor, options: by_name.nn.functional.adaptive_max_pool3d): sh.Tensor)
---@field avg_pool1d (fun(input: sh.Tensor, kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.functional.avg_pool1d, padding?: integer|integer[]|by_name.nn.functional.avg_pool1d, ceil_mode?: boolean|by_name.nn.functional.avg_pool1d, count_include_pad?: boolean|by_name.nn.functional.avg_pool1d, divisor_override?: integer|by_name.nn.functional.avg_pool1d): sh.Tensor) The mean of each window. The stride is the kernel's size by default, and the padding 0. `avg_pool1d(input, kernel_size, stride?, padding?, ceil_mode = false, count_include_pad = true, divisor_override?)`
---@field avg_pool1d (fun(input: sh.Tensor, options: by_name.nn.functional.avg_pool1d): sh.Tensor)
---@field avg_pool2d (fun(input: sh.Tensor, kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.functional.avg_pool2d, padding?: integer|integer[]|by_name.nn.functional.avg_pool2d, ceil_mode?: boolean|by_name.nn.functional.avg_pool2d, count_include_pad?: boolean|by_name.nn.functional.avg_pool2d, divisor_override?: integer|by_name.nn.functional.avg_pool2d): sh.Tensor) The mean of each window. The stride is the kernel's size by default, and the padding 0. `avg_pool2d(input, kernel_size, stride?, padding?, ceil_mode = false, count_include_pad = true, divisor_override?)`
---@field avg_pool2d (fun(input: sh.Tensor, options: by_name.nn.functional.avg_pool2d): sh.Tensor)
---@field avg_pool3d (fun(input: sh.Tensor, kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.functional.avg_pool3d, padding?: integer|integer[]|by_name.nn.functional.avg_pool3d, ceil_mode?: boolean|by_name.nn.functional.avg_pool3d, count_include_pad?: boolean|by_name.nn.functional.avg_pool3d, divisor_override?: integer|by_name.nn.functional.avg_pool3d): sh.Tensor) The mean of each window. The stride is the kernel's size by default, and the padding 0. `avg_pool3d(input, kernel_size, stride?, padding?, ceil_mode = false, count_include_pad = true, divisor_override?)`
---@field avg_pool3d (fun(input: sh.Tensor, options: by_name.nn.functional.avg_pool3d): sh.Tensor)
---@field batch_norm (fun(input: sh.Tensor, running_mean?: sh.Tensor|by_name.nn.functional.batch_norm, running_var?: sh.Tensor|by_name.nn.functional.batch_norm, weight?: sh.Tensor|by_name.nn.functional.batch_norm, bias?: sh.Tensor|by_name.nn.functional.batch_norm, training?: boolean|by_name.nn.functional.batch_norm, momentum?: number|by_name.nn.functional.batch_norm, eps?: number|by_name.nn.functional.batch_norm): sh.Tensor) Normalizes each channel by running statistics, or in training by the batch's, which update them. `batch_norm(input, running_mean?, running_var?, weight?, bias?, training = false, momentum = 0.1, eps = 1e-5)`
---@field binary_cross_entropy (fun(input: sh.Tensor, target: sh.Tensor, weight?: sh.Tensor|by_name.nn.functional.binary_cross_entropy, reduction?: "none"|"mean"|"sum"|by_name.nn.functional.binary_cross_entropy): sh.Tensor) The cross-entropy of predicted probabilities against binary targets. `binary_cross_entropy(input, target, weight?, reduction = "mean")`
---@field binary_cross_entropy (fun(input: sh.Tensor, options: by_name.nn.functional.binary_cross_entropy): sh.Tensor)
---@field binary_cross_entropy_with_logits (fun(input: sh.Tensor, target: sh.Tensor, weight?: sh.Tensor|by_name.nn.functional.binary_cross_entropy_with_logits, reduction?: "none"|"mean"|"sum"|by_name.nn.functional.binary_cross_entropy_with_logits, pos_weight?: sh.Tensor|by_name.nn.functional.binary_cross_entropy_with_logits): sh.Tensor) Sigmoid and binary cross-entropy in one step, which cannot overflow. `binary_cross_entropy_with_logits(input, target, weight?, reduction = "mean", pos_weight?)`
---@field binary_cross_entropy_with_logits (fun(input: sh.Tensor, options: by_name.nn.functional.binary_cross_entropy_with_logits): sh.Tensor)
---@field conv1d (fun(input: sh.Tensor, weight: sh.Tensor, bias?: sh.Tensor|by_name.nn.functional.conv1d, stride?: integer|integer[]|by_name.nn.functional.conv1d, padding?: integer|integer[]|string|by_name.nn.functional.conv1d, dilation?: integer|integer[]|by_name.nn.functional.conv1d, groups?: integer|by_name.nn.functional.conv1d): sh.Tensor) Slides each filter over the input's channels, and sums the products. The stride and dilation are 1 by default, and the padding 0. `conv1d(input, weight, bias?, stride = 1, padding = 0, dilation = 1, groups = 1)`
---@field conv1d (fun(input: sh.Tensor, options: by_name.nn.functional.conv1d): sh.Tensor)
---@field conv2d (fun(input: sh.Tensor, weight: sh.Tensor, bias?: sh.Tensor|by_name.nn.functional.conv2d, stride?: integer|integer[]|by_name.nn.functional.conv2d, padding?: integer|integer[]|string|by_name.nn.functional.conv2d, dilation?: integer|integer[]|by_name.nn.functional.conv2d, groups?: integer|by_name.nn.functional.conv2d): sh.Tensor) Slides each filter over the input's channels, and sums the products. The stride and dilation are 1 by default, and the padding 0. `conv2d(input, weight, bias?, stride = 1, padding = 0, dilation = 1, groups = 1)`
---@field conv2d (fun(input: sh.Tensor, options: by_name.nn.functional.conv2d): sh.Tensor)
---@field conv3d (fun(input: sh.Tensor, weight: sh.Tensor, bias?: sh.Tensor|by_name.nn.functional.conv3d, stride?: integer|integer[]|by_name.nn.functional.conv3d, padding?: integer|integer[]|string|by_name.nn.functional.conv3d, dilation?: integer|integer[]|by_name.nn.functional.conv3d, groups?: integer|by_name.nn.functional.conv3d): sh.Tensor) Slides each filter over the input's channels, and sums the products. The stride and dilation are 1 by default, and the padding 0. `conv3d(input, weight, bias?, stride = 1, padding = 0, dilation = 1, groups = 1)`
---@field conv3d (fun(input: sh.Tensor, options: by_name.nn.functional.conv3d): sh.Tensor)
---@field conv_transpose1d (fun(input: sh.Tensor, weight: sh.Tensor, bias?: sh.Tensor|by_name.nn.functional.conv_transpose1d, stride?: integer|integer[]|by_name.nn.functional.conv_transpose1d, padding?: integer|integer[]|by_name.nn.functional.conv_transpose1d, output_padding?: integer|integer[]|by_name.nn.functional.conv_transpose1d, groups?: integer|by_name.nn.functional.conv_transpose1d, dilation?: integer|integer[]|by_name.nn.functional.conv_transpose1d): sh.Tensor) Adds each filter, scaled by an input element, to the output. The stride and dilation are 1 by default, and the padding 0. `conv_transpose1d(input, weight, bias?, stride?, padding?, output_padding?, groups = 1, dilation?)`
---@field conv_transpose1d (fun(input: sh.Tensor, options: by_name.nn.functional.conv_transpose1d): sh.Tensor)
---@field conv_transpose2d (fun(input: sh.Tensor, weight: sh.Tensor, bias?: sh.Tensor|by_name.nn.functional.conv_transpose2d, stride?: integer|integer[]|by_name.nn.functional.conv_transpose2d, padding?: integer|integer[]|by_name.nn.functional.conv_transpose2d, output_padding?: integer|integer[]|by_name.nn.functional.conv_transpose2d, groups?: integer|by_name.nn.functional.conv_transpose2d, dilation?: integer|integer[]|by_name.nn.functional.conv_transpose2d): sh.Tensor) Adds each filter, scaled by an input element, to the output. The stride and dilation are 1 by default, and the padding 0. `conv_transpose2d(input, weight, bias?, stride?, padding?, output_padding?, groups = 1, dilation?)`
---@field conv_transpose2d (fun(input: sh.Tensor, options: by_name.nn.functional.conv_transpose2d): sh.Tensor)
---@field conv_transpose3d (fun(input: sh.Tensor, weight: sh.Tensor, bias?: sh.Tensor|by_name.nn.functional.conv_transpose3d, stride?: integer|integer[]|by_name.nn.functional.conv_transpose3d, padding?: integer|integer[]|by_name.nn.functional.conv_transpose3d, output_padding?: integer|integer[]|by_name.nn.functional.conv_transpose3d, groups?: integer|by_name.nn.functional.conv_transpose3d, dilation?: integer|integer[]|by_name.nn.functional.conv_transpose3d): sh.Tensor) Adds each filter, scaled by an input element, to the output. The stride and dilation are 1 by default, and the padding 0. `conv_transpose3d(input, weight, bias?, stride?, padding?, output_padding?, groups = 1, dilation?)`
---@field conv_transpose3d (fun(input: sh.Tensor, options: by_name.nn.functional.conv_transpose3d): sh.Tensor)
---@field cosine_similarity (fun(x1: sh.Tensor, x2: sh.Tensor, dim?: integer|by_name.nn.functional.cosine_similarity, eps?: number|by_name.nn.functional.cosine_similarity): sh.Tensor) The cosine of the angle between two tensors along `dim`. `cosine_similarity(x1, x2, dim = 2, eps = 1e-8)`
---@field cosine_similarity (fun(x1: sh.Tensor, options: by_name.nn.functional.cosine_similarity): sh.Tensor)
---@field cross_entropy (fun(input: sh.Tensor, target: sh.Tensor, weight?: sh.Tensor|by_name.nn.functional.cross_entropy, ignore_index?: integer|by_name.nn.functional.cross_entropy, reduction?: "none"|"mean"|"sum"|by_name.nn.functional.cross_entropy, label_smoothing?: number|by_name.nn.functional.cross_entropy): sh.Tensor) The cross-entropy of logits against class indices or probabilities. `cross_entropy(input, target, weight?, ignore_index = -100, reduction = "mean", label_smoothing = 0)`
---@field cross_entropy (fun(input: sh.Tensor, options: by_name.nn.functional.cross_entropy): sh.Tensor)
---@field dropout (fun(input: sh.Tensor, p?: number|by_name.nn.functional.dropout, training?: boolean|by_name.nn.functional.dropout, inplace?: boolean|by_name.nn.functional.dropout): sh.Tensor) Zeroes each element with probability `p`, and scales up the rest to preserve the mean. `dropout(input, p = 0.5, training = true, inplace = false)`
---@field dropout1d (fun(input: sh.Tensor, p?: number|by_name.nn.functional.dropout1d, training?: boolean|by_name.nn.functional.dropout1d, inplace?: boolean|by_name.nn.functional.dropout1d): sh.Tensor) Zeroes each channel with probability `p`, and scales up the rest. `dropout1d(input, p = 0.5, training = true, inplace = false)`
---@field dropout2d (fun(input: sh.Tensor, p?: number|by_name.nn.functional.dropout2d, training?: boolean|by_name.nn.functional.dropout2d, inplace?: boolean|by_name.nn.functional.dropout2d): sh.Tensor) Zeroes each channel with probability `p`, and scales up the rest. `dropout2d(input, p = 0.5, training = true, inplace = false)`
---@field dropout3d (fun(input: sh.Tensor, p?: number|by_name.nn.functional.dropout3d, training?: boolean|by_name.nn.functional.dropout3d, inplace?: boolean|by_name.nn.functional.dropout3d): sh.Tensor) Zeroes each channel with probability `p`, and scales up the rest. `dropout3d(input, p = 0.5, training = true, inplace = false)`
---@field elu (fun(input: sh.Tensor, alpha?: number|by_name.nn.functional.elu, inplace?: boolean|by_name.nn.functional.elu): sh.Tensor) x above 0, and alpha * (exp(x) - 1) below. `elu(input, alpha = 1, inplace = false)`
---@field embedding (fun(input: sh.Tensor, weight: sh.Tensor, padding_idx?: integer|by_name.nn.functional.embedding, max_norm?: number|by_name.nn.functional.embedding, norm_type?: number|by_name.nn.functional.embedding, scale_grad_by_freq?: boolean|by_name.nn.functional.embedding, sparse?: boolean|by_name.nn.functional.embedding): sh.Tensor) The rows of `weight` at the indices in `input`. `embedding(input, weight, padding_idx?, max_norm?, norm_type = 2, scale_grad_by_freq = false, sparse = false)`
---@field embedding (fun(input: sh.Tensor, options: by_name.nn.functional.embedding): sh.Tensor)
---@field embedding_bag (fun(input: sh.Tensor, weight: sh.Tensor, offsets?: sh.Tensor|by_name.nn.functional.embedding_bag, max_norm?: number|by_name.nn.functional.embedding_bag, norm_type?: number|by_name.nn.functional.embedding_bag, scale_grad_by_freq?: boolean|by_name.nn.functional.embedding_bag, mode?: "sum"|"mean"|"max"|by_name.nn.functional.embedding_bag, sparse?: boolean|by_name.nn.functional.embedding_bag, per_sample_weights?: sh.Tensor|by_name.nn.functional.embedding_bag, include_last_offset?: boolean|by_name.nn.functional.embedding_bag, padding_idx?: integer|by_name.nn.functional.embedding_bag): sh.Tensor) The sum, mean or maximum of each bag of rows. A bag is a row of `input`, or a segment given by `offsets`. `embedding_bag(input, weight, offsets?, max_norm?, norm_type = 2, scale_grad_by_freq = false, mode = "mean", sparse = false, per_sample_weights?, include_last_offset = false, padding_idx?)`
---@field embedding_bag (fun(input: sh.Tensor, options: by_name.nn.functional.embedding_bag): sh.Tensor)
---@field gelu (fun(input: sh.Tensor, approximate?: "none"|"tanh"|by_name.nn.functional.gelu): sh.Tensor) x times the normal distribution function at x. `gelu(input, approximate = "none")`
---@field glu (fun(input: sh.Tensor, dim?: integer|by_name.nn.functional.glu): sh.Tensor) The first half along `dim`, times the sigmoid of the second. `glu(input, dim = -1)`
---@field group_norm (fun(input: sh.Tensor, num_groups: integer, weight?: sh.Tensor|by_name.nn.functional.group_norm, bias?: sh.Tensor|by_name.nn.functional.group_norm, eps?: number|by_name.nn.functional.group_norm): any) Normalizes each group of channels of each sample, then scales and shifts each channel. `group_norm(input, num_groups, weight?, bias?, eps = 1e-5)`
---@field group_norm (fun(input: sh.Tensor, options: by_name.nn.functional.group_norm): any)
---@field hardsigmoid (fun(input: sh.Tensor, inplace?: boolean|by_name.nn.functional.hardsigmoid): sh.Tensor) x / 6 + 1 / 2, clamped between 0 and 1. `hardsigmoid(input, inplace = false)`
---@field hardswish (fun(input: sh.Tensor, inplace?: boolean|by_name.nn.functional.hardswish): sh.Tensor) x * hardsigmoid(x). `hardswish(input, inplace = false)`
---@field hardtanh (fun(input: sh.Tensor, min_val?: number|by_name.nn.functional.hardtanh, max_val?: number|by_name.nn.functional.hardtanh, inplace?: boolean|by_name.nn.functional.hardtanh): sh.Tensor) Clamps between min_val and max_val. `hardtanh(input, min_val = -1, max_val = 1, inplace = false)`
---@field huber_loss (fun(input: sh.Tensor, target: sh.Tensor, reduction?: "none"|"mean"|"sum"|by_name.nn.functional.huber_loss, delta?: number|by_name.nn.functional.huber_loss): sh.Tensor) Half the squared difference, and linear beyond delta. `huber_loss(input, target, reduction = "mean", delta = 1)`
---@field huber_loss (fun(input: sh.Tensor, options: by_name.nn.functional.huber_loss): sh.Tensor)
---@field instance_norm (fun(input: sh.Tensor, running_mean?: sh.Tensor|by_name.nn.functional.instance_norm, running_var?: sh.Tensor|by_name.nn.functional.instance_norm, weight?: sh.Tensor|by_name.nn.functional.instance_norm, bias?: sh.Tensor|by_name.nn.functional.instance_norm, use_input_stats?: boolean|by_name.nn.functional.instance_norm, momentum?: number|by_name.nn.functional.instance_norm, eps?: number|by_name.nn.functional.instance_norm): sh.Tensor) Normalizes each channel of each sample by its own statistics, or else by the running ones. `instance_norm(input, running_mean?, running_var?, weight?, bias?, use_input_stats = true, momentum = 0.1, eps = 1e-5)`
---@field interpolate (fun(input: sh.Tensor, size?: integer|integer[]|table|by_name.nn.functional.interpolate, scale_factor?: number|any[]|by_name.nn.functional.interpolate, mode?: "nearest"|"nearest-exact"|"linear"|"bilinear"|"bicubic"|"trilinear"|"area"|by_name.nn.functional.interpolate, align_corners?: boolean|by_name.nn.functional.interpolate, recompute_scale_factor?: boolean|by_name.nn.functional.interpolate): sh.Tensor) Resizes the dimensions after the batch and the channels, to `size` or by `scale_factor`. `interpolate(input, size?, scale_factor?, mode = "nearest", align_corners?, recompute_scale_factor = false)`
---@field kl_div (fun(input: sh.Tensor, target: sh.Tensor, reduction?: "none"|"mean"|"sum"|"batchmean"|by_name.nn.functional.kl_div, log_target?: boolean|by_name.nn.functional.kl_div): sh.Tensor) The Kullback-Leibler divergence of the target from log-probabilities. `kl_div(input, target, reduction = "mean", log_target = false)`
---@field kl_div (fun(input: sh.Tensor, options: by_name.nn.functional.kl_div): sh.Tensor)
---@field l1_loss (fun(input: sh.Tensor, target: sh.Tensor, reduction?: "none"|"mean"|"sum"|by_name.nn.functional.l1_loss): sh.Tensor) The absolute difference. `l1_loss(input, target, reduction = "mean")`
---@field l1_loss (fun(input: sh.Tensor, options: by_name.nn.functional.l1_loss): sh.Tensor)
---@field layer_norm (fun(input: sh.Tensor, normalized_shape: integer|integer[], weight?: sh.Tensor|by_name.nn.functional.layer_norm, bias?: sh.Tensor|by_name.nn.functional.layer_norm, eps?: number|by_name.nn.functional.layer_norm): sh.Tensor) Normalizes over the trailing dimensions. `layer_norm(input, normalized_shape, weight?, bias?, eps = 1e-5)`
---@field layer_norm (fun(input: sh.Tensor, options: by_name.nn.functional.layer_norm): sh.Tensor)
---@field leaky_relu (fun(input: sh.Tensor, negative_slope?: number|by_name.nn.functional.leaky_relu, inplace?: boolean|by_name.nn.functional.leaky_relu): sh.Tensor) x above 0, and negative_slope * x below. `leaky_relu(input, negative_slope = 0.01, inplace = false)`
---@field linear (fun(input: sh.Tensor, weight: sh.Tensor, bias?: sh.Tensor|by_name.nn.functional.linear): sh.Tensor) The input times the transposed weight, plus the bias.
---@field linear (fun(input: sh.Tensor, options: by_name.nn.functional.linear): sh.Tensor)
---@field log_softmax (fun(input: sh.Tensor, dim: integer): sh.Tensor) The logarithm of softmax, computed without overflow.
---@field logsigmoid (fun(input: sh.Tensor): sh.Tensor) log(sigmoid(x)), without overflow.
---@field max_pool1d (fun(input: sh.Tensor, kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.functional.max_pool1d, padding?: integer|integer[]|by_name.nn.functional.max_pool1d, dilation?: integer|integer[]|by_name.nn.functional.max_pool1d, ceil_mode?: boolean|by_name.nn.functional.max_pool1d, return_indices?: boolean|by_name.nn.functional.max_pool1d): sh.Tensor) The maximum of each window, and optionally its index in the plane. The stride is the kernel's size by default, and the padding 0. `max_pool1d(input, kernel_size, stride?, padding?, dilation?, ceil_mode = false, return_indices = false)`
---@field max_pool1d (fun(input: sh.Tensor, options: by_name.nn.functional.max_pool1d): sh.Tensor)
---@field max_pool2d (fun(input: sh.Tensor, kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.functional.max_pool2d, padding?: integer|integer[]|by_name.nn.functional.max_pool2d, dilation?: integer|integer[]|by_name.nn.functional.max_pool2d, ceil_mode?: boolean|by_name.nn.functional.max_pool2d, return_indices?: boolean|by_name.nn.functional.max_pool2d): sh.Tensor) The maximum of each window, and optionally its index in the plane. The stride is the kernel's size by default, and the padding 0. `max_pool2d(input, kernel_size, stride?, padding?, dilation?, ceil_mode = false, return_indices = false)`
---@field max_pool2d (fun(input: sh.Tensor, options: by_name.nn.functional.max_pool2d): sh.Tensor)
---@field max_pool3d (fun(input: sh.Tensor, kernel_size: integer|integer[], stride?: integer|integer[]|by_name.nn.functional.max_pool3d, padding?: integer|integer[]|by_name.nn.functional.max_pool3d, dilation?: integer|integer[]|by_name.nn.functional.max_pool3d, ceil_mode?: boolean|by_name.nn.functional.max_pool3d, return_indices?: boolean|by_name.nn.functional.max_pool3d): sh.Tensor) The maximum of each window, and optionally its index in the plane. The stride is the kernel's size by default, and the padding 0. `max_pool3d(input, kernel_size, stride?, padding?, dilation?, ceil_mode = false, return_indices = false)`
---@field max_pool3d (fun(input: sh.Tensor, options: by_name.nn.functional.max_pool3d): sh.Tensor)
---@field mish (fun(input: sh.Tensor, inplace?: boolean|by_name.nn.functional.mish): sh.Tensor) x * tanh(softplus(x)). `mish(input, inplace = false)`
---@field mse_loss (fun(input: sh.Tensor, target: sh.Tensor, reduction?: "none"|"mean"|"sum"|by_name.nn.functional.mse_loss): sh.Tensor) The squared difference. `mse_loss(input, target, reduction = "mean")`
---@field mse_loss (fun(input: sh.Tensor, options: by_name.nn.functional.mse_loss): sh.Tensor)
---@field nll_loss (fun(input: sh.Tensor, target: sh.Tensor, weight?: sh.Tensor|by_name.nn.functional.nll_loss, ignore_index?: integer|by_name.nn.functional.nll_loss, reduction?: "none"|"mean"|"sum"|by_name.nn.functional.nll_loss): sh.Tensor) The negative log-probability of each target class. `nll_loss(input, target, weight?, ignore_index = -100, reduction = "mean")`
---@field nll_loss (fun(input: sh.Tensor, options: by_name.nn.functional.nll_loss): sh.Tensor)
---@field normalize (fun(input: sh.Tensor, p?: number|by_name.nn.functional.normalize, dim?: integer|integer[]|by_name.nn.functional.normalize, eps?: number|by_name.nn.functional.normalize): sh.Tensor) Scales to a `p`-norm of 1 along `dim`. A norm below `eps` counts as `eps`. `normalize(input, p = 2, dim = 2, eps = 1e-12)`
---@field one_hot (fun(input: sh.Tensor, num_classes?: integer|by_name.nn.functional.one_hot): sh.Tensor) Appends a dimension that has 1 at each label, and 0 elsewhere. `one_hot(input, num_classes = -1)`
---@field pad (fun(input: sh.Tensor, pad: integer|integer[], mode?: "constant"|"reflect"|"replicate"|"circular"|by_name.nn.functional.pad, value?: number|by_name.nn.functional.pad): sh.Tensor) Extends or crops the trailing dimensions, by pairs of amounts that start from the last. `pad(input, pad, mode = "constant", value = 0)`
---@field pad (fun(input: sh.Tensor, options: by_name.nn.functional.pad): sh.Tensor)
---@field prelu (fun(input: sh.Tensor, weight: sh.Tensor): sh.Tensor) x above 0, and `weight` times x below. `weight` has one element, or one per channel.
---@field relu (fun(input: sh.Tensor, inplace?: boolean|by_name.nn.functional.relu): sh.Tensor) max(x, 0). `relu(input, inplace = false)`
---@field relu6 (fun(input: sh.Tensor, inplace?: boolean|by_name.nn.functional.relu6): sh.Tensor) Clamps between 0 and 6. `relu6(input, inplace = false)`
---@field rms_norm (fun(input: sh.Tensor, normalized_shape: integer|integer[], weight?: sh.Tensor|by_name.nn.functional.rms_norm, eps?: number|by_name.nn.functional.rms_norm): any) Divides by the root mean square over the trailing dimensions. `rms_norm(input, normalized_shape, weight?, eps = 1.1920929e-7)`
---@field rms_norm (fun(input: sh.Tensor, options: by_name.nn.functional.rms_norm): any)
---@field scaled_dot_product_attention (fun(query: sh.Tensor, key: sh.Tensor, value: sh.Tensor, attn_mask?: sh.Tensor|by_name.nn.functional.scaled_dot_product_attention, dropout_p?: number|by_name.nn.functional.scaled_dot_product_attention, is_causal?: boolean|by_name.nn.functional.scaled_dot_product_attention, scale?: number|by_name.nn.functional.scaled_dot_product_attention, enable_gqa?: boolean|by_name.nn.functional.scaled_dot_product_attention): sh.Tensor) softmax(query key' * scale + mask) value. In a bool mask, true includes the key. `scaled_dot_product_attention(query, key, value, attn_mask?, dropout_p = 0, is_causal = false, scale?, enable_gqa = false)`
---@field scaled_dot_product_attention (fun(query: sh.Tensor, options: by_name.nn.functional.scaled_dot_product_attention): sh.Tensor)
---@field scaled_dot_product_attention (fun(query: sh.Tensor, key: sh.Tensor, options: by_name.nn.functional.scaled_dot_product_attention): sh.Tensor)
---@field selu (fun(input: sh.Tensor, inplace?: boolean|by_name.nn.functional.selu): sh.Tensor) The scaled exponential linear unit. `selu(input, inplace = false)`
---@field sigmoid (fun(input: sh.Tensor): sh.Tensor) 1 / (1 + exp(-x)).
---@field silu (fun(input: sh.Tensor, inplace?: boolean|by_name.nn.functional.silu): sh.Tensor) x * sigmoid(x), also known as swish. `silu(input, inplace = false)`
---@field smooth_l1_loss (fun(input: sh.Tensor, target: sh.Tensor, reduction?: "none"|"mean"|"sum"|by_name.nn.functional.smooth_l1_loss, beta?: number|by_name.nn.functional.smooth_l1_loss): sh.Tensor) The absolute difference, quadratic within beta of zero. `smooth_l1_loss(input, target, reduction = "mean", beta = 1)`
---@field smooth_l1_loss (fun(input: sh.Tensor, options: by_name.nn.functional.smooth_l1_loss): sh.Tensor)
---@field softmax (fun(input: sh.Tensor, dim: integer): sh.Tensor) Exponentials, scaled to sum to 1 along a dimension.
---@field softplus (fun(input: sh.Tensor, beta?: number|by_name.nn.functional.softplus, threshold?: number|by_name.nn.functional.softplus): sh.Tensor) log(1 + exp(beta * x)) / beta. `softplus(input, beta = 1, threshold = 20)`
---@field softsign (fun(input: sh.Tensor): sh.Tensor) x / (1 + |x|).
---@field tanh (fun(input: sh.Tensor): sh.Tensor) The hyperbolic tangent.

---Initializers: each fills a tensor in place, and returns it.
---@class sh.nn.init
---@field calculate_gain (fun(nonlinearity: "conv1d"|"conv2d"|"conv3d"|"conv_transpose1d"|"conv_transpose2d"|"conv_transpose3d"|"leaky_relu"|"linear"|"relu"|"selu"|"sigmoid"|"tanh", param?: number|by_name.nn.init.calculate_gain): number) The factor that compensates for a nonlinearity's effect on variance. `param` is the slope of leaky_relu. `calculate_gain(nonlinearity, param = 0.01)`
---@field constant_ (fun(tensor: sh.Tensor, val: number): any) Fills a tensor with `val`.
---@field eye_ (fun(tensor: sh.Tensor): any) Fills a matrix with the identity.
---@field kaiming_normal_ (fun(tensor: sh.Tensor, a?: number|by_name.nn.init.kaiming_normal_, mode?: "fan_in"|"fan_out"|by_name.nn.init.kaiming_normal_, nonlinearity?: "conv1d"|"conv2d"|"conv3d"|"conv_transpose1d"|"conv_transpose2d"|"conv_transpose3d"|"leaky_relu"|"linear"|"relu"|"selu"|"sigmoid"|"tanh"|by_name.nn.init.kaiming_normal_, generator?: table|by_name.nn.init.kaiming_normal_): any) Samples with a standard deviation of `gain / sqrt(fan)`, where the gain is that of `nonlinearity`, and `a` is the slope of leaky_relu. `kaiming_normal_(tensor, a = 0, mode = "fan_in", nonlinearity = "leaky_relu", generator?)`
---@field kaiming_uniform_ (fun(tensor: sh.Tensor, a?: number|by_name.nn.init.kaiming_uniform_, mode?: "fan_in"|"fan_out"|by_name.nn.init.kaiming_uniform_, nonlinearity?: "conv1d"|"conv2d"|"conv3d"|"conv_transpose1d"|"conv_transpose2d"|"conv_transpose3d"|"leaky_relu"|"linear"|"relu"|"selu"|"sigmoid"|"tanh"|by_name.nn.init.kaiming_uniform_, generator?: table|by_name.nn.init.kaiming_uniform_): any) Samples with a standard deviation of `gain / sqrt(fan)`, where the gain is that of `nonlinearity`, and `a` is the slope of leaky_relu. `kaiming_uniform_(tensor, a = 0, mode = "fan_in", nonlinearity = "leaky_relu", generator?)`
---@field normal_ (fun(tensor: sh.Tensor, mean?: number|by_name.nn.init.normal_, std?: number|by_name.nn.init.normal_, generator?: table|by_name.nn.init.normal_): any) Samples from the normal distribution. `normal_(tensor, mean = 0, std = 1, generator?)`
---@field ones_ (fun(tensor: sh.Tensor): any) Fills a tensor with 1.
---@field orthogonal_ (fun(tensor: sh.Tensor, gain?: number|by_name.nn.init.orthogonal_, generator?: table|by_name.nn.init.orthogonal_): any) A random matrix with orthonormal rows, or columns if there are fewer. Trailing dimensions are flattened. `orthogonal_(tensor, gain = 1, generator?)`
---@field trunc_normal_ (fun(tensor: sh.Tensor, mean?: number|by_name.nn.init.trunc_normal_, std?: number|by_name.nn.init.trunc_normal_, a?: number|by_name.nn.init.trunc_normal_, b?: number|by_name.nn.init.trunc_normal_, generator?: table|by_name.nn.init.trunc_normal_): any) Samples from the normal distribution, truncated to the range from `a` to `b`. `trunc_normal_(tensor, mean = 0, std = 1, a = -2, b = 2, generator?)`
---@field uniform_ (fun(tensor: sh.Tensor, a?: number|by_name.nn.init.uniform_, b?: number|by_name.nn.init.uniform_, generator?: table|by_name.nn.init.uniform_): any) Samples from the uniform distribution from `a` to `b`. `uniform_(tensor, a = 0, b = 1, generator?)`
---@field xavier_normal_ (fun(tensor: sh.Tensor, gain?: number|by_name.nn.init.xavier_normal_, generator?: table|by_name.nn.init.xavier_normal_): any) The standard deviation is `gain * sqrt(2 / (fan_in + fan_out))`. `xavier_normal_(tensor, gain = 1, generator?)`
---@field xavier_uniform_ (fun(tensor: sh.Tensor, gain?: number|by_name.nn.init.xavier_uniform_, generator?: table|by_name.nn.init.xavier_uniform_): any) The standard deviation is `gain * sqrt(2 / (fan_in + fan_out))`. `xavier_uniform_(tensor, gain = 1, generator?)`
---@field zeros_ (fun(tensor: sh.Tensor): any) Fills a tensor with 0.

---Gradient clipping and sequence packing. PyTorch's other names here are aliases of those in `sh`.
---@class sh.nn.utils
---@field clip_grad_norm_ (fun(parameters: sh.Tensor|any[], max_norm: number, norm_type?: number|by_name.nn.utils.clip_grad_norm_, error_if_nonfinite?: boolean|by_name.nn.utils.clip_grad_norm_): sh.Tensor) Scales the gradients in place, so that their norm, as one vector, is at most `max_norm`. `clip_grad_norm_(parameters, max_norm, norm_type = 2, error_if_nonfinite = false)`
---@field clip_grad_norm_ (fun(parameters: sh.Tensor|any[], options: by_name.nn.utils.clip_grad_norm_): sh.Tensor)
---@field clip_grad_value_ (fun(parameters: sh.Tensor|any[], clip_value: number): any) Clamps each element of the gradients, in place, to between `-clip_value` and `clip_value`.
---@field rnn sh.nn.utils.rnn Batches of sequences of unequal length, padded or packed.
---@field parametrizations sh.parametrizations The same as `sh.parametrizations`.
---@field parametrize sh.parametrize The same as `sh.parametrize`.
---@field prune sh.prune The same as `sh.prune`.
---@field remove_weight_norm function The same as `sh.remove_weight_norm`.
---@field weight_norm function The same as `sh.weight_norm`.

---Batches of sequences of unequal length, padded or packed.
---@class sh.nn.utils.rnn
---@field PackedSequence sh.PackedSequence.class The elements of all sequences, step by step, and within a step from the longest sequence to the shortest.
---@field pack_padded_sequence (fun(input: sh.Tensor, lengths: sh.Tensor|integer[], batch_first?: boolean|by_name.nn.utils.rnn.pack_padded_sequence, enforce_sorted?: boolean|by_name.nn.utils.rnn.pack_padded_sequence): sh.PackedSequence) Packs a padded batch. `lengths` must be in descending order, unless `enforce_sorted` is false. `pack_padded_sequence(input, lengths, batch_first = false, enforce_sorted = true)`
---@field pack_padded_sequence (fun(input: sh.Tensor, options: by_name.nn.utils.rnn.pack_padded_sequence): sh.PackedSequence)
---@field pack_sequence (fun(sequences: sh.Tensor[], enforce_sorted?: boolean|by_name.nn.utils.rnn.pack_sequence): sh.PackedSequence) Packs an array of sequences. `pack_sequence(sequences, enforce_sorted = true)`
---@field pad_packed_sequence (fun(sequence: sh.PackedSequence, batch_first?: boolean|by_name.nn.utils.rnn.pad_packed_sequence, padding_value?: number|by_name.nn.utils.rnn.pad_packed_sequence, total_length?: integer|by_name.nn.utils.rnn.pad_packed_sequence): sh.Tensor, sh.Tensor) Returns the padded batch, in its order before packing, and the lengths. `pad_packed_sequence(sequence, batch_first = false, padding_value = 0, total_length?)`
---@field pad_sequence (fun(sequences: sh.Tensor[], batch_first?: boolean|by_name.nn.utils.rnn.pad_sequence, padding_value?: number|by_name.nn.utils.rnn.pad_sequence, padding_side?: "right"|"left"|by_name.nn.utils.rnn.pad_sequence): sh.Tensor) Stacks sequences, each padded to the length of the longest. `pad_sequence(sequences, batch_first = false, padding_value = 0, padding_side = "right")`
---@field unpack_sequence (fun(packed_sequences: sh.PackedSequence): sh.Tensor[]) Returns the sequences of a PackedSequence, as an array.
---@field unpad_sequence (fun(padded_sequences: sh.Tensor, lengths: sh.Tensor|integer[], batch_first?: boolean|by_name.nn.utils.rnn.unpad_sequence): sh.Tensor[]) Returns the sequences of a padded batch, as views. `unpad_sequence(padded_sequences, lengths, batch_first = false)`
---@field unpad_sequence (fun(padded_sequences: sh.Tensor, options: by_name.nn.utils.rnn.unpad_sequence): sh.Tensor[])

---The operators that imported ONNX models can use.
---@class sh.onnx
---@field register (fun(op_type: string, compute?: function|sh.Module|by_name.onnx.register, domain?: string|by_name.onnx.register): any) Registers an operator for files that are loaded later; nil for `compute` removes the registration. `compute` takes a table of the node's attributes followed by its inputs, and returns its outputs. The option `domain` is the operator's domain, by default the standard ONNX domain.

---Optimizers, as in `torch.optim`.
---@class sh.optim
---@field Adam sh.Adam.class Adam. Its weight decay is added to the gradient. `Adam(params, lr = 0.001, betas = {0.9, 0.999}, eps = 1e-8, weight_decay = 0, amsgrad = false, maximize = false)`
---@field AdamW sh.AdamW.class Adam with decoupled weight decay, which scales the weights directly. `AdamW(params, lr = 0.001, betas = {0.9, 0.999}, eps = 1e-8, weight_decay = 0.01, amsgrad = false, maximize = false)`
---@field Optimizer sh.Optimizer.class The base class of optimizers. A subclass defines `update`; masked entries are restored after each call.
---@field SGD sh.SGD.class Stochastic gradient descent, with or without momentum. `SGD(params, lr = 0.001, momentum = 0, dampening = 0, weight_decay = 0, nesterov = false, maximize = false)`
---@field lr_scheduler sh.optim.lr_scheduler Learning-rate schedulers. An epoch is one `step` call; by default `sh.train` steps after each batch.

---Learning-rate schedulers. An epoch is one `step` call; by default `sh.train` steps after each batch.
---@class sh.optim.lr_scheduler
---@field ConstantLR sh.ConstantLR.class Scales the learning rate by `factor` for the first `total_iters` epochs. `ConstantLR(optimizer, factor = 0.33333333, total_iters = 5, last_epoch = -1)`
---@field CosineAnnealingLR sh.CosineAnnealingLR.class Cosine decay from the base learning rate to `eta_min` over `T_max` epochs. The cosine continues after that. `CosineAnnealingLR(optimizer, T_max, eta_min = 0, last_epoch = -1)`
---@field CosineAnnealingWarmRestarts sh.CosineAnnealingWarmRestarts.class Cosine decay with restarts. The first period is `T_0` epochs, and each is `T_mult` times the previous one. `CosineAnnealingWarmRestarts(optimizer, T_0, T_mult = 1, eta_min = 0, last_epoch = -1)`
---@field ExponentialLR sh.ExponentialLR.class Multiplies the learning rate by `gamma` every epoch. `ExponentialLR(optimizer, gamma, last_epoch = -1)`
---@field LRScheduler sh.LRScheduler.class The base class of schedulers. A subclass defines `get_lr`, and calls `LRScheduler.init(self, optimizer)` at the end of its `init`.
---@field LambdaLR sh.LambdaLR.class Sets the learning rate to its base value times `lr_lambda(epoch)`. `LambdaLR(optimizer, lr_lambda, last_epoch = -1)`
---@field LinearLR sh.LinearLR.class Scales the learning rate by a factor that changes linearly from `start_factor` to `end_factor` over `total_iters` epochs. `LinearLR(optimizer, start_factor = 0.33333333, end_factor = 1, total_iters = 5, last_epoch = -1)`
---@field MultiStepLR sh.MultiStepLR.class Multiplies the learning rate by `gamma` at each milestone. `MultiStepLR(optimizer, milestones, gamma = 0.1, last_epoch = -1)`
---@field OneCycleLR sh.OneCycleLR.class The 1cycle policy: the learning rate increases to `max_lr`, then anneals to far below its initial value. Momentum varies inversely. `OneCycleLR(optimizer, max_lr, total_steps?, epochs?, steps_per_epoch?, pct_start = 0.3, anneal_strategy = "cos", cycle_momentum = true, base_momentum = 0.85, max_momentum = 0.95, div_factor = 25, final_div_factor = 10000, three_phase = false, last_epoch = -1)`
---@field ReduceLROnPlateau sh.ReduceLROnPlateau.class Multiplies the learning rate by `factor` when a metric has not improved for more than `patience` epochs. `ReduceLROnPlateau(optimizer, mode = "min", factor = 0.1, patience = 10, threshold = 0.0001, threshold_mode = "rel", cooldown = 0, min_lr = 0, eps = 1e-8)`
---@field SequentialLR sh.SequentialLR.class Switches to the next scheduler at each milestone.
---@field StepLR sh.StepLR.class Multiplies the learning rate by `gamma` every `step_size` epochs. `StepLR(optimizer, step_size, gamma = 0.1, last_epoch = -1)`

---Predefined parametrizations, as in `torch.nn.utils.parametrizations`.
---@class sh.parametrizations
---@field orthogonal (fun(module: sh.Module, name?: string|by_name.parametrizations.orthogonal, orthogonal_map?: string|by_name.parametrizations.orthogonal, use_trivialization?: boolean|by_name.parametrizations.orthogonal): sh.Module) Keeps a matrix, or each of a batch, orthogonal. The default map is "matrix_exp" for a square one, and else "householder". `orthogonal(module, name = "weight", orthogonal_map?, use_trivialization = true)`
---@field spectral_norm (fun(module: sh.Module, name?: string|by_name.parametrizations.spectral_norm, n_power_iterations?: integer|by_name.parametrizations.spectral_norm, eps?: number|by_name.parametrizations.spectral_norm, dim?: integer|by_name.parametrizations.spectral_norm): sh.Module) Divides a weight by its largest singular value, as a matrix whose rows run along `dim`: by default, along the layer's outputs. `spectral_norm(module, name = "weight", n_power_iterations = 1, eps = 1e-12, dim?)`
---@field weight_norm (fun(module: sh.Module, name?: string|by_name.parametrizations.weight_norm, dim?: integer|boolean|by_name.parametrizations.weight_norm): sh.Module) The same as `sh.weight_norm`, with the keys `parametrizations.weight.original0` and `original1`. `weight_norm(module, name = "weight", dim = 1)`

---Weights that are computed from other tensors, as in `torch.nn.utils.parametrize`.
---@class sh.parametrize
---@field cached (fun(body?: function): ...: any) Runs each link once for all the calls and reads in a block, instead of once per call, so that a random link draws one sample. The block is a call of `body`, whose results it returns; or without `body`, it lasts until the returned value is closed. A link still runs again when its inputs, tensors, fields or mode change.
---@field is_parametrized (fun(module: sh.Module, tensor_name?: string|by_name.parametrize.is_parametrized): boolean) Whether this tensor has links or, without a name, whether any of the module's own tensors has.
---@field register_parametrization (fun(module: sh.Module, tensor_name: string, parametrization: sh.Link, unsafe?: boolean|by_name.parametrize.register_parametrization, pure?: boolean|by_name.parametrize.register_parametrization): sh.Module) Appends a link to a tensor's chain, before any mask. A link is a function from the original, or from the result of the previous link, to a tensor of the same shape and type; or a module whose `forward` is such a function. A module may also have `right_inverse(weight)`, which returns the input for which `forward` produces that weight: a tensor or, for the first link, an array of tensors that become the arguments of `forward`. It runs without gradients, when the weight is assigned and when the link is registered. An `unsafe` link is not run at registration, and may change the shape and type. A `pure` link runs again only when its inputs, tensors, fields or mode change. `register_parametrization(module, tensor_name, parametrization, unsafe = false, pure?)`
---@field register_parametrization (fun(module: sh.Module, options: by_name.parametrize.register_parametrization): sh.Module)
---@field register_parametrization (fun(module: sh.Module, tensor_name: string, options: by_name.parametrize.register_parametrization): sh.Module)
---@field remove_parametrizations (fun(module: sh.Module, tensor_name: string, leave_parametrized?: boolean|by_name.parametrize.remove_parametrizations): sh.Module) Removes all the links of a tensor, and keeps its mask. With `leave_parametrized` the tensor keeps its value in evaluation mode; otherwise it reverts to its original. `remove_parametrizations(module, tensor_name, leave_parametrized = true)`
---@field remove_parametrizations (fun(module: sh.Module, options: by_name.parametrize.remove_parametrizations): sh.Module)
---@field unwrap_tensor_subclass_parameters (fun(model: sh.Module): sh.Module) Exposes each subclass tensor of a model as a chain over its plain leaves, `original0`, `original1` and so on. Outputs and parameter objects are unchanged.

---Masks on single tensors, as in `torch.nn.utils.prune`. Each function adds to the existing mask.
---@class sh.prune
---@field L1Unstructured string The `pruning_method` that ranks by magnitude.
---@field RandomUnstructured string The `pruning_method` that ranks at random.
---@field custom_from_mask (fun(module: sh.Module, name: string, mask: sh.Tensor): sh.Module) Masks the weights where `mask` is 0, in addition to those already masked.
---@field custom_from_mask (fun(module: sh.Module, options: by_name.prune.custom_from_mask): sh.Module)
---@field custom_from_mask (fun(module: sh.Module, name: string, options: by_name.prune.custom_from_mask): sh.Module)
---@field from_zeros (fun(model: sh.Module, include?: any|by_name.prune.from_zeros, exclude?: any|by_name.prune.from_zeros): sh.Module) Converts the zeros in a model's default targets to masks. A tensor without zeros gets no mask.
---@field global_unstructured (fun(parameters: [sh.Module, string][], amount?: sh.Amount|by_name.prune.global_unstructured, pruning_method?: any|by_name.prune.global_unstructured, importance_scores?: table|by_name.prune.global_unstructured, options?: by_name.prune.global_unstructured): any) Ranks the weights of several tensors together, and warns if one becomes fully masked. `importance_scores` is keyed by the indices or by the pairs of `parameters`. `global_unstructured(parameters, amount?, pruning_method = "L1Unstructured", importance_scores?)`
---@field identity (fun(module: sh.Module, name: string): sh.Module) Adds a mask that keeps all weights, unless the tensor has a mask.
---@field is_pruned (fun(module: sh.Module): boolean) Returns true if any tensor of the module or its submodules has a mask.
---@field l1_unstructured (fun(module: sh.Module, name: string, amount?: sh.Amount|by_name.prune.l1_unstructured, importance_scores?: sh.Tensor|by_name.prune.l1_unstructured, options?: by_name.prune.l1_unstructured): sh.Module) Masks the weights, or `importance_scores`, of lowest magnitude.
---@field l1_unstructured (fun(module: sh.Module, options: by_name.prune.l1_unstructured): sh.Module)
---@field ln_structured (fun(module: sh.Module, name: string, amount?: sh.Amount|by_name.prune.ln_structured, n: number|"fro", dim: integer, importance_scores?: sh.Tensor|by_name.prune.ln_structured, options?: by_name.prune.ln_structured): sh.Module) Masks the channels along `dim` with the lowest `n`-norm. `n` is a number, infinities included, or "fro".
---@field ln_structured (fun(module: sh.Module, options: by_name.prune.ln_structured): sh.Module)
---@field ln_structured (fun(module: sh.Module, name: string, amount?: sh.Amount|by_name.prune.ln_structured, options: by_name.prune.ln_structured): sh.Module)
---@field ln_structured (fun(module: sh.Module, name: string, amount?: sh.Amount|by_name.prune.ln_structured, n: number|"fro", options: by_name.prune.ln_structured): sh.Module)
---@field random_structured (fun(module: sh.Module, name: string, amount?: sh.Amount|by_name.prune.random_structured, dim: integer, options?: by_name.prune.random_structured): sh.Module) Masks channels along `dim` at random.
---@field random_structured (fun(module: sh.Module, options: by_name.prune.random_structured): sh.Module)
---@field random_structured (fun(module: sh.Module, name: string, amount?: sh.Amount|by_name.prune.random_structured, options: by_name.prune.random_structured): sh.Module)
---@field random_unstructured (fun(module: sh.Module, name: string, amount?: sh.Amount|by_name.prune.random_unstructured, options?: by_name.prune.random_unstructured): sh.Module) Masks weights at random.
---@field random_unstructured (fun(module: sh.Module, options: by_name.prune.random_unstructured): sh.Module)
---@field remove (fun(module: sh.Module, name: string): sh.Module) Writes the zeros into the parameter or buffer, and removes the mask.
---@field set_mask (fun(module: sh.Module, name: string, mask: sh.Tensor): sh.Module) Replaces the mask, which can also unmask weights.
---@field set_mask (fun(module: sh.Module, options: by_name.prune.set_mask): sh.Module)
---@field set_mask (fun(module: sh.Module, name: string, options: by_name.prune.set_mask): sh.Module)

---Training for int8, and conversion to it, as in `torch.ao.quantization`.
---@class sh.quant
---@field FakeQuantize sh.quant.FakeQuantize.class Observes a tensor and rounds it to its quantization levels, with a straight-through gradient within the range. `observer` is a class, or "min_max", "moving_average" (the default) or "histogram", and receives all other settings.
---@field HistogramObserver sh.quant.HistogramObserver.class Clips outliers to minimize the squared error. It takes `bins` (2048), then the arguments of `MinMaxObserver`.
---@field MinMaxObserver sh.quant.MinMaxObserver.class Tracks the minimum and maximum of all inputs. It takes `dtype`, `qscheme`, `reduce_range`, `quant_min`, `quant_max` and `eps`.
---@field MovingAverageMinMaxObserver sh.quant.MovingAverageMinMaxObserver.class Averages the ranges of its inputs. It takes `averaging_constant` (0.01), then the arguments of `MinMaxObserver`.
---@field MovingAveragePerChannelMinMaxObserver sh.quant.MovingAveragePerChannelMinMaxObserver.class An averaged range per channel. It takes `averaging_constant` (0.01), `ch_axis` (1), then the arguments of `MinMaxObserver`.
---@field PerChannelMinMaxObserver sh.quant.PerChannelMinMaxObserver.class A range per channel. It takes `ch_axis` (1), then those of `MinMaxObserver`.
---@field calibrate (fun(model: sh.Module, data: sh.Loader|sh.Tensor[]|sh.Tensor, batch_size?: integer|by_name.quant.calibrate): sh.Module) Recomputes all ranges by running the float model in eval mode; no other state changes. `data` is an input tensor or any `data` of `sh.train`, and `batch_size` is 256 by default.
---@field calibrate (fun(model: sh.Module, options: by_name.quant.calibrate): sh.Module)
---@field convert (fun(model: sh.Module): sh.Module) Stores the weights as int8, folds each fused BatchNorm into its layer, and freezes the activation scales.
---@field disable_fake_quant (fun(model: sh.Module): sh.Module) Disables fake quantization. The observers then run in eval mode too. Returns `model`.
---@field disable_observer (fun(model: sh.Module): sh.Module) Freezes the scales and the zero points. Returns `model`.
---@field enable_fake_quant (fun(model: sh.Module): sh.Module) Enables fake quantization. Returns `model`.
---@field enable_observer (fun(model: sh.Module): sh.Module) Resumes updating the ranges. Returns `model`.
---@field freeze_bn_stats (fun(model: sh.Module): sh.Module) Keeps each fused BatchNorm in eval mode, so that it uses its running statistics without updating them.
---@field prepare (fun(model: sh.Module, qconfig?: sh.quant.Backend, options?: sh.quant.PrepareOptions): sh.Module) Inserts observe-only quantizers into `model`, in place, for `calibrate` and `convert` without training.
---@field prepare_qat (fun(model: sh.Module, qconfig?: sh.quant.Backend, options?: sh.quant.PrepareOptions): sh.Module) Inserts fake quantizers into `model`, in place, for quantization-aware training. Its forward is replaced by a traced graph, and eligible BatchNorms are fused with their layers. On failure, `model` is unchanged.
---@field qconfig (fun(backend?: "qnnpack"|"x86"|"fbgemm", options?: sh.quant.QConfigOptions): sh.quant.QConfig) Creates the settings of a backend ("x86" by default), with overrides for the model or parts of it.
---@field update_bn_stats (fun(model: sh.Module): sh.Module) Undoes `freeze_bn_stats`.

---Sparsity as a function of the step, for `sh.Pruner`. `p` is `(step - start) / (finish - start)`.
---@class sh.schedule
---@field constant (fun(options: {to: sh.Sparsity, start: integer?, finish: integer?, every: integer?}): sh.Schedule) `to` at every update.
---@field cosine (fun(options: sh.RampOptions): sh.Schedule) `to + (from - to) * (1 + cos(pi * p)) / 2`.
---@field cubic (fun(options: sh.RampOptions): sh.Schedule) Zhu and Gupta's schedule, steep at first and flat at the end: `to + (from - to) * (1 - p) ^ 3`.
---@field cyclical (fun(options: sh.CyclicalOptions): sh.Schedule) Several cubic ramps to `to`, between which weights regrow. It requires a Pruner with `regrow = true`.
---@field geometric (fun(options: sh.RampOptions): sh.Schedule) Each update removes the same fraction of the remaining weights: `1 - (1 - from) ^ (1 - p) * (1 - to) ^ p`.
---@field linear (fun(options: sh.RampOptions): sh.Schedule) `from + (to - from) * p`.
---@field one_shot (fun(options: {to: sh.Sparsity, start: integer?}): sh.Schedule) `to`, in a single update at `start`.

---The classes of `torch.ao.pruning`, on the same masks as `sh.prune`.
---@class sh.sparsifier
---@field ActivationSparsifier sh.ActivationSparsifier.class Masks the first input of layers by `mask_fn(reduce_fn(total), options)`. Each layer call updates the total to `aggregate_fn(total, input)`.
---@field BaseDataScheduler sh.BaseDataScheduler.class Varies any one option of a data sparsifier's items. `BaseDataScheduler(data_sparsifier?, schedule_param, last_epoch = -1, verbose = false)`
---@field BaseDataSparsifier sh.BaseDataSparsifier.class Masks tensors and embedding tables without a model. A subclass defines `update_mask(name, data, config)`.
---@field BaseScheduler sh.BaseScheduler.class Varies the `sparsity_level` of a sparsifier's tensors. A subclass defines `get_sl`. `BaseScheduler(sparsifier?, last_epoch = -1, verbose = false)`
---@field BaseSparsifier sh.BaseSparsifier.class Masks a model's weights, selected by name. A subclass defines `update_mask(module, tensor_name, config)`.
---@field CubicSL sh.CubicSL.class A cubic ramp from `init_sl` at epoch `init_t` to each tensor's level, `delta_t * total_t` epochs later. `CubicSL(sparsifier?, init_sl = 0, init_t = 0, delta_t = 10, total_t = 100, initially_zero = false, last_epoch = -1, verbose = false)`
---@field DataNormSparsifier sh.DataNormSparsifier.class Masks the blocks of lowest norm. It ranks the originals, so a masked value can be unmasked later. `DataNormSparsifier(data_list?, sparsity_level = 0.5, sparse_block_shape = {1, 4}, zeros_per_block?, norm = "L1")`
---@field LambdaSL sh.LambdaSL.class Sets each tensor's level to its initial level times a function of the epoch, which counts from 0. `LambdaSL(sparsifier?, sl_lambda, last_epoch = -1, verbose = false)`
---@field NearlyDiagonalSparsifier sh.NearlyDiagonalSparsifier.class Keeps a band of `nearliness` diagonals around the main one, or nothing if that is 0 or less. `NearlyDiagonalSparsifier(nearliness = 1)`
---@field WeightNormSparsifier sh.WeightNormSparsifier.class Masks the blocks of lowest norm. It ranks the masked weights, so masked blocks rank lowest. `WeightNormSparsifier(sparsity_level = 0.5, sparse_block_shape = {1, 4}, zeros_per_block?, norm = 2)`

---@alias by_name.sparsifier.ActivationSparsifier.get_mask {name?: string|sh.Module, layer?: sh.Module}
---@alias by_name.sparsifier.ActivationSparsifier.register_layer {layer?: sh.Module, aggregate_fn?: function|sh.Module, reduce_fn?: function|sh.Module, mask_fn?: function|sh.Module, features?: any[], feature_dim?: integer}
---@alias by_name.sparsifier.ActivationSparsifier.squash_mask {attach_sparsify_hook?: boolean}
---@alias by_name.optim.Adam {params?: any[], lr?: number, betas?: any[], eps?: number, weight_decay?: number, amsgrad?: boolean, maximize?: boolean}
---@alias by_name.optim.AdamW {params?: any[], lr?: number, betas?: any[], eps?: number, weight_decay?: number, amsgrad?: boolean, maximize?: boolean}
---@alias by_name.sparsifier.BaseDataScheduler {data_sparsifier?: any, schedule_param?: string, last_epoch?: integer, verbose?: boolean}
---@alias by_name.sparsifier.BaseDataSparsifier {data_list?: any[]}
---@alias by_name.sparsifier.BaseDataSparsifier.add_data {name?: string, data?: sh.Tensor|sh.Module, reuse_mask?: boolean}
---@alias by_name.sparsifier.BaseDataSparsifier.get_data {name?: string, return_original?: boolean}
---@alias by_name.sparsifier.BaseDataSparsifier.load_state_dict {state_dict?: table, strict?: boolean}
---@alias by_name.sparsifier.BaseScheduler {sparsifier?: any, last_epoch?: integer, verbose?: boolean}
---@alias by_name.sparsifier.BaseSparsifier {defaults?: table}
---@alias by_name.sparsifier.BaseSparsifier.load_state_dict {state_dict?: table, strict?: boolean}
---@alias by_name.sparsifier.BaseSparsifier.prepare {model?: sh.Module, config?: table[]}
---@alias by_name.sparsifier.BaseSparsifier.squash_mask {params_to_keep?: any[], params_to_keep_per_layer?: table}
---@alias by_name.optim.lr_scheduler.ConstantLR {optimizer?: table, factor?: number, total_iters?: integer, last_epoch?: integer}
---@alias by_name.optim.lr_scheduler.CosineAnnealingLR {optimizer?: table, T_max?: integer, eta_min?: number, last_epoch?: integer}
---@alias by_name.optim.lr_scheduler.CosineAnnealingWarmRestarts {optimizer?: table, T_0?: integer, T_mult?: integer, eta_min?: number, last_epoch?: integer}
---@alias by_name.sparsifier.CubicSL {sparsifier?: any, init_sl?: number|table, init_t?: number|table, delta_t?: number|table, total_t?: number|table, initially_zero?: boolean|table, last_epoch?: integer, verbose?: boolean}
---@alias by_name.sparsifier.DataNormSparsifier {data_list?: any[], sparsity_level?: number, sparse_block_shape?: any[], zeros_per_block?: integer, norm?: "L1"|"L2"}
---@alias by_name.optim.lr_scheduler.ExponentialLR {optimizer?: table, gamma?: number, last_epoch?: integer}
---@alias by_name.Generator {seed?: integer}
---@alias by_name.optim.lr_scheduler.LambdaLR {optimizer?: table, lr_lambda?: function|sh.Module|any[], last_epoch?: integer}
---@alias by_name.sparsifier.LambdaSL {sparsifier?: any, sl_lambda?: function|sh.Module|any[], last_epoch?: integer, verbose?: boolean}
---@alias by_name.optim.lr_scheduler.LinearLR {optimizer?: table, start_factor?: number, end_factor?: number, total_iters?: integer, last_epoch?: integer}
---@alias by_name.data.Loader {tensors?: sh.Tensor|any[], batch_size?: integer, shuffle?: boolean, drop_last?: boolean, generator?: any}
---@alias by_name.nn.Module.buffers {recurse?: boolean}
---@alias by_name.nn.Module.load_state_dict {state_dict?: table, strict?: boolean, prefix?: string}
---@alias by_name.nn.Module.named_buffers {prefix?: string, recurse?: boolean}
---@alias by_name.nn.Module.named_modules {prefix?: string}
---@alias by_name.nn.Module.named_parameters {prefix?: string, recurse?: boolean}
---@alias by_name.nn.Module.parameters {recurse?: boolean}
---@alias by_name.nn.Module.register_buffer {name?: string, tensor?: any, persistent?: boolean}
---@alias by_name.nn.Module.requires_grad_ {requires_grad?: boolean}
---@alias by_name.nn.Module.train {mode?: boolean}
---@alias by_name.nn.Module.zero_grad {set_to_none?: boolean}
---@alias by_name.optim.lr_scheduler.MultiStepLR {optimizer?: table, milestones?: any[], gamma?: number, last_epoch?: integer}
---@alias by_name.sparsifier.NearlyDiagonalSparsifier {nearliness?: integer}
---@alias by_name.optim.lr_scheduler.OneCycleLR {optimizer?: table, max_lr?: number|any[], total_steps?: integer, epochs?: integer, steps_per_epoch?: integer, pct_start?: number, anneal_strategy?: "cos"|"linear", cycle_momentum?: boolean, base_momentum?: number|any[], max_momentum?: number|any[], div_factor?: number, final_div_factor?: number, three_phase?: boolean, last_epoch?: integer}
---@alias by_name.optim.Optimizer.zero_grad {set_to_none?: boolean}
---@alias by_name.nn.utils.rnn.PackedSequence {data?: sh.Tensor, batch_sizes?: sh.Tensor, sorted_indices?: sh.Tensor, unsorted_indices?: sh.Tensor}
---@alias by_name.QuantizedTensor.quantize {input?: sh.Tensor, scale?: sh.Tensor|number|any[], zero_point?: sh.Tensor|integer|any[], axis?: integer, dtype?: "int8"|"uint8"}
---@alias by_name.optim.lr_scheduler.ReduceLROnPlateau {optimizer?: table, mode?: "min"|"max", factor?: number, patience?: integer, threshold?: number, threshold_mode?: "rel"|"abs", cooldown?: integer, min_lr?: number|any[], eps?: number}
---@alias by_name.optim.SGD {params?: any[], lr?: number, momentum?: number, dampening?: number, weight_decay?: number, nesterov?: boolean, maximize?: boolean}
---@alias by_name.optim.lr_scheduler.SequentialLR {optimizer?: table, schedulers?: any[], milestones?: any[]}
---@alias by_name.optim.lr_scheduler.StepLR {optimizer?: table, step_size?: integer, gamma?: number, last_epoch?: integer}
---@alias by_name.Tensor.add {other?: sh.Tensor|number|boolean, alpha?: number}
---@alias by_name.Tensor.add_ {other?: sh.Tensor|number|boolean, alpha?: number}
---@alias by_name.Tensor.addcdiv {tensor1?: sh.Tensor, tensor2?: sh.Tensor, value?: number}
---@alias by_name.Tensor.addcdiv_ {tensor1?: sh.Tensor, tensor2?: sh.Tensor, value?: number}
---@alias by_name.Tensor.addcmul {tensor1?: sh.Tensor, tensor2?: sh.Tensor, value?: number}
---@alias by_name.Tensor.addcmul_ {tensor1?: sh.Tensor, tensor2?: sh.Tensor, value?: number}
---@alias by_name.Tensor.addmm {mat1?: sh.Tensor, mat2?: sh.Tensor, beta?: number, alpha?: number}
---@alias by_name.Tensor.addmm_ {mat1?: sh.Tensor, mat2?: sh.Tensor, beta?: number, alpha?: number}
---@alias by_name.Tensor.all {dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.Tensor.allclose {other?: sh.Tensor, rtol?: number, atol?: number, equal_nan?: boolean}
---@alias by_name.Tensor.amax {dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.Tensor.amin {dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.Tensor.any {dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.Tensor.argmax {dim?: integer, keepdim?: boolean}
---@alias by_name.Tensor.argmin {dim?: integer, keepdim?: boolean}
---@alias by_name.Tensor.argsort {dim?: integer, descending?: boolean, stable?: boolean}
---@alias by_name.Tensor.backward {gradient?: sh.Tensor, retain_graph?: boolean, create_graph?: boolean}
---@alias by_name.Tensor.bernoulli {generator?: sh.Generator}
---@alias by_name.Tensor.bernoulli_ {p?: number|sh.Tensor, generator?: table}
---@alias by_name.Tensor.bincount {weights?: sh.Tensor, minlength?: integer}
---@alias by_name.Tensor.chunk {chunks?: integer, dim?: integer}
---@alias by_name.Tensor.clamp {min?: sh.Tensor|number|boolean, max?: sh.Tensor|number|boolean}
---@alias by_name.Tensor.clamp_ {min?: sh.Tensor|number|boolean, max?: sh.Tensor|number|boolean}
---@alias by_name.Tensor.clip {min?: sh.Tensor|number|boolean, max?: sh.Tensor|number|boolean}
---@alias by_name.Tensor.count_nonzero {dim?: integer|integer[]}
---@alias by_name.Tensor.diag {diagonal?: integer}
---@alias by_name.Tensor.diag_embed {offset?: integer, dim1?: integer, dim2?: integer}
---@alias by_name.Tensor.diagonal {offset?: integer, dim1?: integer, dim2?: integer}
---@alias by_name.Tensor.diff {n?: integer, dim?: integer}
---@alias by_name.Tensor.flatten {start_dim?: integer, end_dim?: integer}
---@alias by_name.Tensor.histc {bins?: integer, min?: number, max?: number, weight?: sh.Tensor}
---@alias by_name.Tensor.index_add {dim?: integer, index?: sh.Tensor, source?: sh.Tensor, alpha?: number}
---@alias by_name.Tensor.index_add_ {dim?: integer, index?: sh.Tensor, source?: sh.Tensor, alpha?: number}
---@alias by_name.Tensor.index_copy {dim?: integer, index?: sh.Tensor, source?: sh.Tensor}
---@alias by_name.Tensor.index_copy_ {dim?: integer, index?: sh.Tensor, source?: sh.Tensor}
---@alias by_name.Tensor.index_fill {dim?: integer, index?: sh.Tensor, value?: any}
---@alias by_name.Tensor.index_fill_ {dim?: integer, index?: sh.Tensor, value?: any}
---@alias by_name.Tensor.isclose {other?: sh.Tensor, rtol?: number, atol?: number, equal_nan?: boolean}
---@alias by_name.Tensor.kthvalue {k?: integer, dim?: integer, keepdim?: boolean}
---@alias by_name.Tensor.logit {eps?: number}
---@alias by_name.Tensor.logsumexp {dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.Tensor.max {dim?: integer|sh.Tensor, keepdim?: boolean}
---@alias by_name.Tensor.mean {dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.Tensor.median {dim?: integer, keepdim?: boolean}
---@alias by_name.Tensor.min {dim?: integer|sh.Tensor, keepdim?: boolean}
---@alias by_name.Tensor.multinomial {num_samples?: integer, replacement?: boolean, generator?: sh.Generator}
---@alias by_name.Tensor.nan_to_num {nan?: number, posinf?: number, neginf?: number}
---@alias by_name.Tensor.nan_to_num_ {nan?: number, posinf?: number, neginf?: number}
---@alias by_name.Tensor.narrow {dim?: integer, start?: integer, length?: integer}
---@alias by_name.Tensor.norm {p?: number, dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.Tensor.prod {dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.Tensor.quantile {q?: number|sh.Tensor, dim?: integer, keepdim?: boolean, interpolation?: "linear"|"lower"|"higher"|"nearest"|"midpoint"}
---@alias by_name.Tensor.repeat_interleave {repeats?: integer|sh.Tensor, dim?: integer}
---@alias by_name.Tensor.requires_grad_ {requires_grad?: boolean}
---@alias by_name.Tensor.roll {shifts?: integer|integer[], dims?: integer|integer[]}
---@alias by_name.Tensor.scatter {dim?: integer, index?: sh.Tensor, src?: sh.Tensor|number|boolean}
---@alias by_name.Tensor.scatter_ {dim?: integer, index?: sh.Tensor, src?: sh.Tensor|number|boolean}
---@alias by_name.Tensor.scatter_add {dim?: integer, index?: sh.Tensor, src?: sh.Tensor|number|boolean}
---@alias by_name.Tensor.scatter_add_ {dim?: integer, index?: sh.Tensor, src?: sh.Tensor|number|boolean}
---@alias by_name.Tensor.slice {dim?: integer, first?: integer, last?: integer, step?: integer}
---@alias by_name.Tensor.sort {dim?: integer, descending?: boolean, stable?: boolean}
---@alias by_name.Tensor.split {split_size?: integer|integer[], dim?: integer}
---@alias by_name.Tensor.squeeze {dim?: integer|integer[]}
---@alias by_name.Tensor.std {dim?: integer|integer[], unbiased?: boolean, keepdim?: boolean, correction?: number}
---@alias by_name.Tensor.sub {other?: sh.Tensor|number|boolean, alpha?: number}
---@alias by_name.Tensor.sub_ {other?: sh.Tensor|number|boolean, alpha?: number}
---@alias by_name.Tensor.subtract {other?: sh.Tensor|number|boolean, alpha?: number}
---@alias by_name.Tensor.sum {dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.Tensor.topk {k?: integer, dim?: integer, largest?: boolean, sorted?: boolean}
---@alias by_name.Tensor.tril {diagonal?: integer}
---@alias by_name.Tensor.tril_ {diagonal?: integer}
---@alias by_name.Tensor.triu {diagonal?: integer}
---@alias by_name.Tensor.triu_ {diagonal?: integer}
---@alias by_name.Tensor.unbind {dim?: integer}
---@alias by_name.Tensor.unfold {dimension?: integer, size?: integer, step?: integer}
---@alias by_name.Tensor.unique {sorted?: boolean, return_inverse?: boolean, return_counts?: boolean}
---@alias by_name.Tensor.var {dim?: integer|integer[], unbiased?: boolean, keepdim?: boolean, correction?: number}
---@alias by_name.sparsifier.WeightNormSparsifier {sparsity_level?: number, sparse_block_shape?: any[], zeros_per_block?: integer, norm?: integer|function|sh.Module}
---@alias by_name.nn.AdaptiveAvgPool1d {output_size?: integer|any[]}
---@alias by_name.nn.AdaptiveAvgPool2d {output_size?: integer|any[]}
---@alias by_name.nn.AdaptiveAvgPool3d {output_size?: integer|any[]}
---@alias by_name.nn.AdaptiveMaxPool1d {output_size?: integer|any[], return_indices?: boolean}
---@alias by_name.nn.AdaptiveMaxPool2d {output_size?: integer|any[], return_indices?: boolean}
---@alias by_name.nn.AdaptiveMaxPool3d {output_size?: integer|any[], return_indices?: boolean}
---@alias by_name.nn.AvgPool1d {kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], ceil_mode?: boolean, count_include_pad?: boolean, divisor_override?: integer}
---@alias by_name.nn.AvgPool2d {kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], ceil_mode?: boolean, count_include_pad?: boolean, divisor_override?: integer}
---@alias by_name.nn.AvgPool3d {kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], ceil_mode?: boolean, count_include_pad?: boolean, divisor_override?: integer}
---@alias by_name.nn.BCELoss {weight?: sh.Tensor, reduction?: "none"|"mean"|"sum"}
---@alias by_name.nn.BCEWithLogitsLoss {weight?: sh.Tensor, reduction?: "none"|"mean"|"sum", pos_weight?: sh.Tensor}
---@alias by_name.nn.BatchNorm1d {num_features?: integer, eps?: number, momentum?: number|boolean, affine?: boolean, track_running_stats?: boolean}
---@alias by_name.nn.BatchNorm2d {num_features?: integer, eps?: number, momentum?: number|boolean, affine?: boolean, track_running_stats?: boolean}
---@alias by_name.nn.BatchNorm3d {num_features?: integer, eps?: number, momentum?: number|boolean, affine?: boolean, track_running_stats?: boolean}
---@alias by_name.nn.ConstantPad1d {padding?: integer|integer[], value?: number}
---@alias by_name.nn.ConstantPad2d {padding?: integer|integer[], value?: number}
---@alias by_name.nn.ConstantPad3d {padding?: integer|integer[], value?: number}
---@alias by_name.nn.Conv1d {in_channels?: integer, out_channels?: integer, kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[]|string, dilation?: integer|integer[], groups?: integer, bias?: boolean, padding_mode?: "zeros"|"reflect"|"replicate"|"circular"}
---@alias by_name.nn.Conv2d {in_channels?: integer, out_channels?: integer, kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[]|string, dilation?: integer|integer[], groups?: integer, bias?: boolean, padding_mode?: "zeros"|"reflect"|"replicate"|"circular"}
---@alias by_name.nn.Conv3d {in_channels?: integer, out_channels?: integer, kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[]|string, dilation?: integer|integer[], groups?: integer, bias?: boolean, padding_mode?: "zeros"|"reflect"|"replicate"|"circular"}
---@alias by_name.nn.ConvTranspose1d {in_channels?: integer, out_channels?: integer, kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], output_padding?: integer|integer[], groups?: integer, bias?: boolean, dilation?: integer|integer[], padding_mode?: "zeros"}
---@alias by_name.nn.ConvTranspose2d {in_channels?: integer, out_channels?: integer, kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], output_padding?: integer|integer[], groups?: integer, bias?: boolean, dilation?: integer|integer[], padding_mode?: "zeros"}
---@alias by_name.nn.ConvTranspose3d {in_channels?: integer, out_channels?: integer, kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], output_padding?: integer|integer[], groups?: integer, bias?: boolean, dilation?: integer|integer[], padding_mode?: "zeros"}
---@alias by_name.nn.CosineSimilarity {dim?: integer, eps?: number}
---@alias by_name.nn.CrossEntropyLoss {weight?: sh.Tensor, ignore_index?: integer, reduction?: "none"|"mean"|"sum", label_smoothing?: number}
---@alias by_name.nn.Dropout {p?: number, inplace?: boolean}
---@alias by_name.nn.Dropout1d {p?: number, inplace?: boolean}
---@alias by_name.nn.Dropout2d {p?: number, inplace?: boolean}
---@alias by_name.nn.Dropout3d {p?: number, inplace?: boolean}
---@alias by_name.nn.ELU {alpha?: number, inplace?: boolean}
---@alias by_name.nn.Embedding {num_embeddings?: integer, embedding_dim?: integer, padding_idx?: integer, max_norm?: number, norm_type?: number, scale_grad_by_freq?: boolean, sparse?: boolean}
---@alias by_name.nn.Embedding.from_pretrained {embeddings?: sh.Tensor, freeze?: boolean, padding_idx?: integer, max_norm?: number, norm_type?: number, scale_grad_by_freq?: boolean, sparse?: boolean}
---@alias by_name.nn.EmbeddingBag {num_embeddings?: integer, embedding_dim?: integer, max_norm?: number, norm_type?: number, scale_grad_by_freq?: boolean, mode?: "sum"|"mean"|"max", sparse?: boolean, include_last_offset?: boolean, padding_idx?: integer}
---@alias by_name.nn.EmbeddingBag.forward {input?: sh.Tensor, offsets?: sh.Tensor, per_sample_weights?: sh.Tensor}
---@alias by_name.nn.EmbeddingBag.from_pretrained {embeddings?: sh.Tensor, freeze?: boolean, max_norm?: number, norm_type?: number, scale_grad_by_freq?: boolean, mode?: "sum"|"mean"|"max", sparse?: boolean, include_last_offset?: boolean, padding_idx?: integer}
---@alias by_name.nn.Flatten {start_dim?: integer, end_dim?: integer}
---@alias by_name.nn.GELU {approximate?: "none"|"tanh"}
---@alias by_name.nn.GLU {dim?: integer}
---@alias by_name.nn.GRU {input_size?: integer, hidden_size?: integer, num_layers?: integer, bias?: boolean, batch_first?: boolean, dropout?: number, bidirectional?: boolean, linear_before_reset?: boolean, reverse?: boolean}
---@alias by_name.nn.GRU.forward {input?: any, hx?: sh.Tensor|any[], lengths?: sh.Tensor|integer|integer[]}
---@alias by_name.nn.GRUCell {input_size?: integer, hidden_size?: integer, bias?: boolean, linear_before_reset?: boolean}
---@alias by_name.nn.GRUCell.forward {input?: sh.Tensor, hx?: sh.Tensor|any[]}
---@alias by_name.nn.GroupNorm {num_groups?: integer, num_channels?: integer, eps?: number, affine?: boolean}
---@alias by_name.nn.Hardsigmoid {inplace?: boolean}
---@alias by_name.nn.Hardswish {inplace?: boolean}
---@alias by_name.nn.Hardtanh {min_val?: number, max_val?: number, inplace?: boolean}
---@alias by_name.nn.HuberLoss {reduction?: "none"|"mean"|"sum", delta?: number}
---@alias by_name.nn.InstanceNorm1d {num_features?: integer, eps?: number, momentum?: number|boolean, affine?: boolean, track_running_stats?: boolean}
---@alias by_name.nn.InstanceNorm2d {num_features?: integer, eps?: number, momentum?: number|boolean, affine?: boolean, track_running_stats?: boolean}
---@alias by_name.nn.InstanceNorm3d {num_features?: integer, eps?: number, momentum?: number|boolean, affine?: boolean, track_running_stats?: boolean}
---@alias by_name.nn.KLDivLoss {reduction?: "none"|"mean"|"sum"|"batchmean", log_target?: boolean}
---@alias by_name.nn.L1Loss {reduction?: "none"|"mean"|"sum"}
---@alias by_name.nn.LSTM {input_size?: integer, hidden_size?: integer, num_layers?: integer, bias?: boolean, batch_first?: boolean, dropout?: number, bidirectional?: boolean, proj_size?: integer, reverse?: boolean}
---@alias by_name.nn.LSTM.forward {input?: any, hx?: sh.Tensor|any[], lengths?: sh.Tensor|integer|integer[]}
---@alias by_name.nn.LSTMCell {input_size?: integer, hidden_size?: integer, bias?: boolean}
---@alias by_name.nn.LSTMCell.forward {input?: sh.Tensor, hx?: sh.Tensor|any[]}
---@alias by_name.nn.LayerNorm {normalized_shape?: integer|integer[], eps?: number, elementwise_affine?: boolean, bias?: boolean}
---@alias by_name.nn.LeakyReLU {negative_slope?: number, inplace?: boolean}
---@alias by_name.nn.Linear {in_features?: integer, out_features?: integer, bias?: boolean}
---@alias by_name.nn.LogSoftmax {dim?: integer}
---@alias by_name.nn.MSELoss {reduction?: "none"|"mean"|"sum"}
---@alias by_name.nn.MaxPool1d {kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], dilation?: integer|integer[], return_indices?: boolean, ceil_mode?: boolean}
---@alias by_name.nn.MaxPool2d {kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], dilation?: integer|integer[], return_indices?: boolean, ceil_mode?: boolean}
---@alias by_name.nn.MaxPool3d {kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], dilation?: integer|integer[], return_indices?: boolean, ceil_mode?: boolean}
---@alias by_name.nn.Mish {inplace?: boolean}
---@alias by_name.nn.MultiheadAttention {embed_dim?: integer, num_heads?: integer, dropout?: number, bias?: boolean, add_bias_kv?: boolean, add_zero_attn?: boolean, kdim?: integer, vdim?: integer, batch_first?: boolean}
---@alias by_name.nn.MultiheadAttention.forward {query?: sh.Tensor, key?: sh.Tensor, value?: sh.Tensor, key_padding_mask?: sh.Tensor, need_weights?: boolean, attn_mask?: sh.Tensor, average_attn_weights?: boolean, is_causal?: boolean}
---@alias by_name.nn.NLLLoss {weight?: sh.Tensor, ignore_index?: integer, reduction?: "none"|"mean"|"sum"}
---@alias by_name.nn.PReLU {num_parameters?: integer, init?: number}
---@alias by_name.nn.RMSNorm {normalized_shape?: integer|integer[], eps?: number, elementwise_affine?: boolean}
---@alias by_name.nn.RNN {input_size?: integer, hidden_size?: integer, num_layers?: integer, nonlinearity?: "tanh"|"relu", bias?: boolean, batch_first?: boolean, dropout?: number, bidirectional?: boolean, reverse?: boolean}
---@alias by_name.nn.RNN.forward {input?: any, hx?: sh.Tensor|any[], lengths?: sh.Tensor|integer|integer[]}
---@alias by_name.nn.RNNCell {input_size?: integer, hidden_size?: integer, bias?: boolean, nonlinearity?: "tanh"|"relu"}
---@alias by_name.nn.RNNCell.forward {input?: sh.Tensor, hx?: sh.Tensor|any[]}
---@alias by_name.nn.ReLU {inplace?: boolean}
---@alias by_name.nn.ReLU6 {inplace?: boolean}
---@alias by_name.nn.ReflectionPad1d {padding?: integer|integer[]}
---@alias by_name.nn.ReflectionPad2d {padding?: integer|integer[]}
---@alias by_name.nn.ReflectionPad3d {padding?: integer|integer[]}
---@alias by_name.nn.ReplicationPad1d {padding?: integer|integer[]}
---@alias by_name.nn.ReplicationPad2d {padding?: integer|integer[]}
---@alias by_name.nn.ReplicationPad3d {padding?: integer|integer[]}
---@alias by_name.nn.SELU {inplace?: boolean}
---@alias by_name.nn.SiLU {inplace?: boolean}
---@alias by_name.nn.SmoothL1Loss {reduction?: "none"|"mean"|"sum", beta?: number}
---@alias by_name.nn.Softmax {dim?: integer}
---@alias by_name.nn.Softplus {beta?: number, threshold?: number}
---@alias by_name.nn.TransformerEncoder {encoder_layer?: sh.Module, num_layers?: integer, norm?: sh.Module, enable_nested_tensor?: boolean, mask_check?: boolean}
---@alias by_name.nn.TransformerEncoder.forward {src?: sh.Tensor, mask?: sh.Tensor, src_key_padding_mask?: sh.Tensor, is_causal?: boolean}
---@alias by_name.nn.TransformerEncoderLayer {d_model?: integer, nhead?: integer, dim_feedforward?: integer, dropout?: number, activation?: string|function|sh.Module, layer_norm_eps?: number, batch_first?: boolean, norm_first?: boolean, bias?: boolean}
---@alias by_name.nn.TransformerEncoderLayer.forward {src?: sh.Tensor, src_mask?: sh.Tensor, src_key_padding_mask?: sh.Tensor, is_causal?: boolean}
---@alias by_name.nn.Unflatten {dim?: integer, unflattened_size?: integer|integer[]}
---@alias by_name.nn.Upsample {size?: integer|integer[], scale_factor?: number|any[], mode?: "nearest"|"nearest-exact"|"linear"|"bilinear"|"bicubic"|"trilinear"|"area", align_corners?: boolean, recompute_scale_factor?: boolean}
---@alias by_name.nn.ZeroPad1d {padding?: integer|integer[]}
---@alias by_name.nn.ZeroPad2d {padding?: integer|integer[]}
---@alias by_name.nn.ZeroPad3d {padding?: integer|integer[]}
---@alias by_name.add {input?: sh.Tensor|number|boolean, other?: sh.Tensor|number|boolean, alpha?: number}
---@alias by_name.addcdiv {input?: sh.Tensor, tensor1?: sh.Tensor, tensor2?: sh.Tensor, value?: number}
---@alias by_name.addcmul {input?: sh.Tensor, tensor1?: sh.Tensor, tensor2?: sh.Tensor, value?: number}
---@alias by_name.addmm {input?: sh.Tensor, mat1?: sh.Tensor, mat2?: sh.Tensor, beta?: number, alpha?: number}
---@alias by_name.all {input?: sh.Tensor, dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.allclose {input?: sh.Tensor, other?: sh.Tensor, rtol?: number, atol?: number, equal_nan?: boolean}
---@alias by_name.amax {input?: sh.Tensor, dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.amin {input?: sh.Tensor, dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.any {input?: sh.Tensor, dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.arange {start?: number, stop?: number, step?: number, dtype?: string, requires_grad?: boolean}
---@alias by_name.argmax {input?: sh.Tensor, dim?: integer, keepdim?: boolean}
---@alias by_name.argmin {input?: sh.Tensor, dim?: integer, keepdim?: boolean}
---@alias by_name.argsort {input?: sh.Tensor, dim?: integer, descending?: boolean, stable?: boolean}
---@alias by_name.autograd.backward {tensors?: sh.Tensor|any[], grad_tensors?: sh.Tensor|any[], retain_graph?: boolean, create_graph?: boolean}
---@alias by_name.autograd.grad {outputs?: sh.Tensor|any[], inputs?: sh.Tensor|any[], grad_outputs?: sh.Tensor|any[], retain_graph?: boolean, create_graph?: boolean, allow_unused?: boolean}
---@alias by_name.bernoulli {input?: sh.Tensor, generator?: sh.Generator}
---@alias by_name.bincount {input?: sh.Tensor, weights?: sh.Tensor, minlength?: integer}
---@alias by_name.cat {tensors?: sh.Tensor[], dim?: integer}
---@alias by_name.chunk {input?: sh.Tensor, chunks?: integer, dim?: integer}
---@alias by_name.clamp {input?: sh.Tensor, min?: sh.Tensor|number|boolean, max?: sh.Tensor|number|boolean}
---@alias by_name.clip {input?: sh.Tensor, min?: sh.Tensor|number|boolean, max?: sh.Tensor|number|boolean}
---@alias by_name.count_nonzero {input?: sh.Tensor, dim?: integer|integer[]}
---@alias by_name.datasets.characters {path?: string, length?: integer, limit?: integer}
---@alias by_name.datasets.fashion_mnist {folder?: string, limit?: integer}
---@alias by_name.dequantize_linear {input?: sh.Tensor, scale?: sh.Tensor|number|boolean, zero_point?: sh.Tensor|number|boolean, axis?: integer}
---@alias by_name.diag {input?: sh.Tensor, diagonal?: integer}
---@alias by_name.diag_embed {input?: sh.Tensor, offset?: integer, dim1?: integer, dim2?: integer}
---@alias by_name.diagonal {input?: sh.Tensor, offset?: integer, dim1?: integer, dim2?: integer}
---@alias by_name.diff {input?: sh.Tensor, n?: integer, dim?: integer}
---@alias by_name.empty {size?: integer|integer[], dtype?: string, requires_grad?: boolean}
---@alias by_name.empty_like {input?: sh.Tensor, dtype?: string, requires_grad?: boolean}
---@alias by_name.eye {n?: integer, m?: integer, dtype?: string, requires_grad?: boolean}
---@alias by_name.fake_quantize_per_channel_affine {input?: sh.Tensor, scale?: sh.Tensor|number|boolean, zero_point?: sh.Tensor|number|boolean, axis?: integer, quant_min?: integer, quant_max?: integer}
---@alias by_name.fake_quantize_per_tensor_affine {input?: sh.Tensor, scale?: sh.Tensor|number|boolean, zero_point?: sh.Tensor|number|boolean, quant_min?: integer, quant_max?: integer}
---@alias by_name.flatten {input?: sh.Tensor, start_dim?: integer, end_dim?: integer}
---@alias by_name.full {size?: integer|integer[], fill_value?: any, dtype?: string, requires_grad?: boolean}
---@alias by_name.full_like {input?: sh.Tensor, fill_value?: any, dtype?: string, requires_grad?: boolean}
---@alias by_name.gather {input?: sh.Tensor, dim?: integer, index?: sh.Tensor}
---@alias by_name.histc {input?: sh.Tensor, bins?: integer, min?: number, max?: number, weight?: sh.Tensor}
---@alias by_name.index_add {input?: sh.Tensor, dim?: integer, index?: sh.Tensor, source?: sh.Tensor, alpha?: number}
---@alias by_name.index_copy {input?: sh.Tensor, dim?: integer, index?: sh.Tensor, source?: sh.Tensor}
---@alias by_name.index_fill {input?: sh.Tensor, dim?: integer, index?: sh.Tensor, value?: any}
---@alias by_name.index_select {input?: sh.Tensor, dim?: integer, index?: sh.Tensor}
---@alias by_name.isclose {input?: sh.Tensor, other?: sh.Tensor, rtol?: number, atol?: number, equal_nan?: boolean}
---@alias by_name.kthvalue {input?: sh.Tensor, k?: integer, dim?: integer, keepdim?: boolean}
---@alias by_name.lerp {input?: sh.Tensor, end?: sh.Tensor, weight?: number|sh.Tensor}
---@alias by_name.linalg.cholesky {A?: sh.Tensor, upper?: boolean}
---@alias by_name.linalg.eigh {A?: sh.Tensor, UPLO?: "L"|"U"}
---@alias by_name.linalg.eigvalsh {A?: sh.Tensor, UPLO?: "L"|"U"}
---@alias by_name.linalg.qr {A?: sh.Tensor, mode?: "reduced"|"complete"|"r"}
---@alias by_name.linalg.solve {A?: sh.Tensor, B?: sh.Tensor, left?: boolean}
---@alias by_name.linalg.solve_triangular {A?: sh.Tensor, B?: sh.Tensor, upper?: boolean, left?: boolean, unitriangular?: boolean}
---@alias by_name.linalg.svd {A?: sh.Tensor, full_matrices?: boolean}
---@alias by_name.linspace {start?: number, stop?: number, steps?: integer, dtype?: string, requires_grad?: boolean}
---@alias by_name.logit {input?: sh.Tensor, eps?: number}
---@alias by_name.logsumexp {input?: sh.Tensor, dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.masked_fill {input?: sh.Tensor, mask?: sh.Tensor, value?: any}
---@alias by_name.masked_scatter {input?: sh.Tensor, mask?: sh.Tensor, source?: sh.Tensor}
---@alias by_name.max {input?: sh.Tensor, dim?: integer|sh.Tensor, keepdim?: boolean}
---@alias by_name.mean {input?: sh.Tensor, dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.median {input?: sh.Tensor, dim?: integer, keepdim?: boolean}
---@alias by_name.min {input?: sh.Tensor, dim?: integer|sh.Tensor, keepdim?: boolean}
---@alias by_name.moveaxis {input?: sh.Tensor, source?: integer, destination?: integer}
---@alias by_name.movedim {input?: sh.Tensor, source?: integer, destination?: integer}
---@alias by_name.multinomial {input?: sh.Tensor, num_samples?: integer, replacement?: boolean, generator?: sh.Generator}
---@alias by_name.nan_to_num {input?: sh.Tensor, nan?: number, posinf?: number, neginf?: number}
---@alias by_name.narrow {input?: sh.Tensor, dim?: integer, start?: integer, length?: integer}
---@alias by_name.nn.Parameter {data?: any, requires_grad?: boolean}
---@alias by_name.nn.functional.adaptive_max_pool1d {input?: sh.Tensor, output_size?: integer|any[], return_indices?: boolean}
---@alias by_name.nn.functional.adaptive_max_pool2d {input?: sh.Tensor, output_size?: integer|any[], return_indices?: boolean}
---@alias by_name.nn.functional.adaptive_max_pool3d {input?: sh.Tensor, output_size?: integer|any[], return_indices?: boolean}
---@alias by_name.nn.functional.avg_pool1d {input?: sh.Tensor, kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], ceil_mode?: boolean, count_include_pad?: boolean, divisor_override?: integer}
---@alias by_name.nn.functional.avg_pool2d {input?: sh.Tensor, kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], ceil_mode?: boolean, count_include_pad?: boolean, divisor_override?: integer}
---@alias by_name.nn.functional.avg_pool3d {input?: sh.Tensor, kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], ceil_mode?: boolean, count_include_pad?: boolean, divisor_override?: integer}
---@alias by_name.nn.functional.batch_norm {input?: sh.Tensor, running_mean?: sh.Tensor, running_var?: sh.Tensor, weight?: sh.Tensor, bias?: sh.Tensor, training?: boolean, momentum?: number, eps?: number}
---@alias by_name.nn.functional.binary_cross_entropy {input?: sh.Tensor, target?: sh.Tensor, weight?: sh.Tensor, reduction?: "none"|"mean"|"sum"}
---@alias by_name.nn.functional.binary_cross_entropy_with_logits {input?: sh.Tensor, target?: sh.Tensor, weight?: sh.Tensor, reduction?: "none"|"mean"|"sum", pos_weight?: sh.Tensor}
---@alias by_name.nn.functional.conv1d {input?: sh.Tensor, weight?: sh.Tensor, bias?: sh.Tensor, stride?: integer|integer[], padding?: integer|integer[]|string, dilation?: integer|integer[], groups?: integer}
---@alias by_name.nn.functional.conv2d {input?: sh.Tensor, weight?: sh.Tensor, bias?: sh.Tensor, stride?: integer|integer[], padding?: integer|integer[]|string, dilation?: integer|integer[], groups?: integer}
---@alias by_name.nn.functional.conv3d {input?: sh.Tensor, weight?: sh.Tensor, bias?: sh.Tensor, stride?: integer|integer[], padding?: integer|integer[]|string, dilation?: integer|integer[], groups?: integer}
---@alias by_name.nn.functional.conv_transpose1d {input?: sh.Tensor, weight?: sh.Tensor, bias?: sh.Tensor, stride?: integer|integer[], padding?: integer|integer[], output_padding?: integer|integer[], groups?: integer, dilation?: integer|integer[]}
---@alias by_name.nn.functional.conv_transpose2d {input?: sh.Tensor, weight?: sh.Tensor, bias?: sh.Tensor, stride?: integer|integer[], padding?: integer|integer[], output_padding?: integer|integer[], groups?: integer, dilation?: integer|integer[]}
---@alias by_name.nn.functional.conv_transpose3d {input?: sh.Tensor, weight?: sh.Tensor, bias?: sh.Tensor, stride?: integer|integer[], padding?: integer|integer[], output_padding?: integer|integer[], groups?: integer, dilation?: integer|integer[]}
---@alias by_name.nn.functional.cosine_similarity {x1?: sh.Tensor, x2?: sh.Tensor, dim?: integer, eps?: number}
---@alias by_name.nn.functional.cross_entropy {input?: sh.Tensor, target?: sh.Tensor, weight?: sh.Tensor, ignore_index?: integer, reduction?: "none"|"mean"|"sum", label_smoothing?: number}
---@alias by_name.nn.functional.dropout {input?: sh.Tensor, p?: number, training?: boolean, inplace?: boolean}
---@alias by_name.nn.functional.dropout1d {input?: sh.Tensor, p?: number, training?: boolean, inplace?: boolean}
---@alias by_name.nn.functional.dropout2d {input?: sh.Tensor, p?: number, training?: boolean, inplace?: boolean}
---@alias by_name.nn.functional.dropout3d {input?: sh.Tensor, p?: number, training?: boolean, inplace?: boolean}
---@alias by_name.nn.functional.elu {input?: sh.Tensor, alpha?: number, inplace?: boolean}
---@alias by_name.nn.functional.embedding {input?: sh.Tensor, weight?: sh.Tensor, padding_idx?: integer, max_norm?: number, norm_type?: number, scale_grad_by_freq?: boolean, sparse?: boolean}
---@alias by_name.nn.functional.embedding_bag {input?: sh.Tensor, weight?: sh.Tensor, offsets?: sh.Tensor, max_norm?: number, norm_type?: number, scale_grad_by_freq?: boolean, mode?: "sum"|"mean"|"max", sparse?: boolean, per_sample_weights?: sh.Tensor, include_last_offset?: boolean, padding_idx?: integer}
---@alias by_name.nn.functional.gelu {input?: sh.Tensor, approximate?: "none"|"tanh"}
---@alias by_name.nn.functional.glu {input?: sh.Tensor, dim?: integer}
---@alias by_name.nn.functional.group_norm {input?: sh.Tensor, num_groups?: integer, weight?: sh.Tensor, bias?: sh.Tensor, eps?: number}
---@alias by_name.nn.functional.hardsigmoid {input?: sh.Tensor, inplace?: boolean}
---@alias by_name.nn.functional.hardswish {input?: sh.Tensor, inplace?: boolean}
---@alias by_name.nn.functional.hardtanh {input?: sh.Tensor, min_val?: number, max_val?: number, inplace?: boolean}
---@alias by_name.nn.functional.huber_loss {input?: sh.Tensor, target?: sh.Tensor, reduction?: "none"|"mean"|"sum", delta?: number}
---@alias by_name.nn.functional.instance_norm {input?: sh.Tensor, running_mean?: sh.Tensor, running_var?: sh.Tensor, weight?: sh.Tensor, bias?: sh.Tensor, use_input_stats?: boolean, momentum?: number, eps?: number}
---@alias by_name.nn.functional.interpolate {input?: sh.Tensor, size?: integer|integer[]|table, scale_factor?: number|any[], mode?: "nearest"|"nearest-exact"|"linear"|"bilinear"|"bicubic"|"trilinear"|"area", align_corners?: boolean, recompute_scale_factor?: boolean}
---@alias by_name.nn.functional.kl_div {input?: sh.Tensor, target?: sh.Tensor, reduction?: "none"|"mean"|"sum"|"batchmean", log_target?: boolean}
---@alias by_name.nn.functional.l1_loss {input?: sh.Tensor, target?: sh.Tensor, reduction?: "none"|"mean"|"sum"}
---@alias by_name.nn.functional.layer_norm {input?: sh.Tensor, normalized_shape?: integer|integer[], weight?: sh.Tensor, bias?: sh.Tensor, eps?: number}
---@alias by_name.nn.functional.leaky_relu {input?: sh.Tensor, negative_slope?: number, inplace?: boolean}
---@alias by_name.nn.functional.linear {input?: sh.Tensor, weight?: sh.Tensor, bias?: sh.Tensor}
---@alias by_name.nn.functional.max_pool1d {input?: sh.Tensor, kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], dilation?: integer|integer[], ceil_mode?: boolean, return_indices?: boolean}
---@alias by_name.nn.functional.max_pool2d {input?: sh.Tensor, kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], dilation?: integer|integer[], ceil_mode?: boolean, return_indices?: boolean}
---@alias by_name.nn.functional.max_pool3d {input?: sh.Tensor, kernel_size?: integer|integer[], stride?: integer|integer[], padding?: integer|integer[], dilation?: integer|integer[], ceil_mode?: boolean, return_indices?: boolean}
---@alias by_name.nn.functional.mish {input?: sh.Tensor, inplace?: boolean}
---@alias by_name.nn.functional.mse_loss {input?: sh.Tensor, target?: sh.Tensor, reduction?: "none"|"mean"|"sum"}
---@alias by_name.nn.functional.nll_loss {input?: sh.Tensor, target?: sh.Tensor, weight?: sh.Tensor, ignore_index?: integer, reduction?: "none"|"mean"|"sum"}
---@alias by_name.nn.functional.normalize {input?: sh.Tensor, p?: number, dim?: integer|integer[], eps?: number}
---@alias by_name.nn.functional.one_hot {input?: sh.Tensor, num_classes?: integer}
---@alias by_name.nn.functional.pad {input?: sh.Tensor, pad?: integer|integer[], mode?: "constant"|"reflect"|"replicate"|"circular", value?: number}
---@alias by_name.nn.functional.relu {input?: sh.Tensor, inplace?: boolean}
---@alias by_name.nn.functional.relu6 {input?: sh.Tensor, inplace?: boolean}
---@alias by_name.nn.functional.rms_norm {input?: sh.Tensor, normalized_shape?: integer|integer[], weight?: sh.Tensor, eps?: number}
---@alias by_name.nn.functional.scaled_dot_product_attention {query?: sh.Tensor, key?: sh.Tensor, value?: sh.Tensor, attn_mask?: sh.Tensor, dropout_p?: number, is_causal?: boolean, scale?: number, enable_gqa?: boolean}
---@alias by_name.nn.functional.selu {input?: sh.Tensor, inplace?: boolean}
---@alias by_name.nn.functional.silu {input?: sh.Tensor, inplace?: boolean}
---@alias by_name.nn.functional.smooth_l1_loss {input?: sh.Tensor, target?: sh.Tensor, reduction?: "none"|"mean"|"sum", beta?: number}
---@alias by_name.nn.functional.softplus {input?: sh.Tensor, beta?: number, threshold?: number}
---@alias by_name.nn.init.calculate_gain {nonlinearity?: "conv1d"|"conv2d"|"conv3d"|"conv_transpose1d"|"conv_transpose2d"|"conv_transpose3d"|"leaky_relu"|"linear"|"relu"|"selu"|"sigmoid"|"tanh", param?: number}
---@alias by_name.nn.init.kaiming_normal_ {tensor?: sh.Tensor, a?: number, mode?: "fan_in"|"fan_out", nonlinearity?: "conv1d"|"conv2d"|"conv3d"|"conv_transpose1d"|"conv_transpose2d"|"conv_transpose3d"|"leaky_relu"|"linear"|"relu"|"selu"|"sigmoid"|"tanh", generator?: table}
---@alias by_name.nn.init.kaiming_uniform_ {tensor?: sh.Tensor, a?: number, mode?: "fan_in"|"fan_out", nonlinearity?: "conv1d"|"conv2d"|"conv3d"|"conv_transpose1d"|"conv_transpose2d"|"conv_transpose3d"|"leaky_relu"|"linear"|"relu"|"selu"|"sigmoid"|"tanh", generator?: table}
---@alias by_name.nn.init.normal_ {tensor?: sh.Tensor, mean?: number, std?: number, generator?: table}
---@alias by_name.nn.init.orthogonal_ {tensor?: sh.Tensor, gain?: number, generator?: table}
---@alias by_name.nn.init.trunc_normal_ {tensor?: sh.Tensor, mean?: number, std?: number, a?: number, b?: number, generator?: table}
---@alias by_name.nn.init.uniform_ {tensor?: sh.Tensor, a?: number, b?: number, generator?: table}
---@alias by_name.nn.init.xavier_normal_ {tensor?: sh.Tensor, gain?: number, generator?: table}
---@alias by_name.nn.init.xavier_uniform_ {tensor?: sh.Tensor, gain?: number, generator?: table}
---@alias by_name.nn.utils.clip_grad_norm_ {parameters?: sh.Tensor|any[], max_norm?: number, norm_type?: number, error_if_nonfinite?: boolean}
---@alias by_name.nn.utils.rnn.pack_padded_sequence {input?: sh.Tensor, lengths?: sh.Tensor|integer[], batch_first?: boolean, enforce_sorted?: boolean}
---@alias by_name.nn.utils.rnn.pack_sequence {sequences?: sh.Tensor[], enforce_sorted?: boolean}
---@alias by_name.nn.utils.rnn.pad_packed_sequence {sequence?: sh.PackedSequence, batch_first?: boolean, padding_value?: number, total_length?: integer}
---@alias by_name.nn.utils.rnn.pad_sequence {sequences?: sh.Tensor[], batch_first?: boolean, padding_value?: number, padding_side?: "right"|"left"}
---@alias by_name.nn.utils.rnn.unpad_sequence {padded_sequences?: sh.Tensor, lengths?: sh.Tensor|integer[], batch_first?: boolean}
---@alias by_name.norm {input?: sh.Tensor, p?: number, dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.normal {mean?: number|sh.Tensor, std?: number|sh.Tensor, size?: integer[], generator?: table}
---@alias by_name.ones {size?: integer|integer[], dtype?: string, requires_grad?: boolean}
---@alias by_name.ones_like {input?: sh.Tensor, dtype?: string, requires_grad?: boolean}
---@alias by_name.onnx.register {op_type?: string, compute?: function|sh.Module, domain?: string}
---@alias by_name.parametrizations.orthogonal {module?: sh.Module, name?: string, orthogonal_map?: string, use_trivialization?: boolean}
---@alias by_name.parametrizations.spectral_norm {module?: sh.Module, name?: string, n_power_iterations?: integer, eps?: number, dim?: integer}
---@alias by_name.parametrizations.weight_norm {module?: sh.Module, name?: string, dim?: integer|boolean}
---@alias by_name.parametrize.is_parametrized {module?: sh.Module, tensor_name?: string}
---@alias by_name.parametrize.register_parametrization {module?: sh.Module, tensor_name?: string, parametrization?: sh.Link, unsafe?: boolean, pure?: boolean}
---@alias by_name.parametrize.remove_parametrizations {module?: sh.Module, tensor_name?: string, leave_parametrized?: boolean}
---@alias by_name.prod {input?: sh.Tensor, dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.prune.custom_from_mask {module?: sh.Module, name?: string, mask?: sh.Tensor}
---@alias by_name.prune.from_zeros {model?: sh.Module, include?: any, exclude?: any}
---@alias by_name.prune.global_unstructured {parameters?: [sh.Module, string][], amount?: sh.Amount, pruning_method?: any, importance_scores?: table, count?: integer, to?: number}
---@alias by_name.prune.l1_unstructured {module?: sh.Module, name?: string, amount?: sh.Amount, importance_scores?: sh.Tensor, count?: integer, to?: number}
---@alias by_name.prune.ln_structured {module?: sh.Module, name?: string, amount?: sh.Amount, n?: number|"fro", dim?: integer, importance_scores?: sh.Tensor, count?: integer, to?: number}
---@alias by_name.prune.random_structured {module?: sh.Module, name?: string, amount?: sh.Amount, dim?: integer, count?: integer, to?: number}
---@alias by_name.prune.random_unstructured {module?: sh.Module, name?: string, amount?: sh.Amount, count?: integer, to?: number}
---@alias by_name.prune.set_mask {module?: sh.Module, name?: string, mask?: sh.Tensor}
---@alias by_name.quant.calibrate {model?: sh.Module, data?: sh.Loader|sh.Tensor[]|sh.Tensor, batch_size?: integer}
---@alias by_name.quantile {input?: sh.Tensor, q?: number|sh.Tensor, dim?: integer, keepdim?: boolean, interpolation?: "linear"|"lower"|"higher"|"nearest"|"midpoint"}
---@alias by_name.quantize_linear {input?: sh.Tensor, scale?: sh.Tensor|number|boolean, zero_point?: sh.Tensor, axis?: integer, quant_min?: integer, quant_max?: integer}
---@alias by_name.rand {size?: integer|integer[], dtype?: string, requires_grad?: boolean, generator?: table}
---@alias by_name.rand_like {input?: sh.Tensor, dtype?: string, requires_grad?: boolean, generator?: table}
---@alias by_name.randint {low?: integer, high?: integer, size?: integer|integer[], dtype?: string, generator?: table}
---@alias by_name.randint_like {input?: sh.Tensor, low?: integer, high?: integer, dtype?: string, generator?: table}
---@alias by_name.randn {size?: integer|integer[], dtype?: string, requires_grad?: boolean, generator?: table}
---@alias by_name.randn_like {input?: sh.Tensor, dtype?: string, requires_grad?: boolean, generator?: table}
---@alias by_name.randperm {n?: integer, generator?: sh.Generator}
---@alias by_name.remove_weight_norm {module?: sh.Module, name?: string}
---@alias by_name.repeat_interleave {input?: sh.Tensor, repeats?: integer|sh.Tensor, dim?: integer}
---@alias by_name.rewind {model?: sh.Module, earlier?: sh.Module|table<string, sh.Tensor>, optimizer?: table}
---@alias by_name.roll {input?: sh.Tensor, shifts?: integer|integer[], dims?: integer|integer[]}
---@alias by_name.scatter {input?: sh.Tensor, dim?: integer, index?: sh.Tensor, src?: sh.Tensor|number|boolean}
---@alias by_name.scatter_add {input?: sh.Tensor, dim?: integer, index?: sh.Tensor, src?: sh.Tensor|number|boolean}
---@alias by_name.select {input?: sh.Tensor, dim?: integer, index?: integer}
---@alias by_name.sensitivity {model?: sh.Module, measure?: function|sh.Module, data?: any, loss?: function|sh.Module, example?: sh.Tensor|any[], sparsities?: any[], criterion?: any, pattern?: any, include?: any, exclude?: any}
---@alias by_name.slice {input?: sh.Tensor, dim?: integer, first?: integer, last?: integer, step?: integer}
---@alias by_name.sort {input?: sh.Tensor, dim?: integer, descending?: boolean, stable?: boolean}
---@alias by_name.sparse_coo_tensor {indices?: sh.Tensor|any[], values?: sh.Tensor|any[], size?: any[]}
---@alias by_name.split {input?: sh.Tensor, split_size?: integer|integer[], dim?: integer}
---@alias by_name.squeeze {input?: sh.Tensor, dim?: integer|integer[]}
---@alias by_name.stack {tensors?: sh.Tensor[], dim?: integer}
---@alias by_name.std {input?: sh.Tensor, dim?: integer|integer[], unbiased?: boolean, keepdim?: boolean, correction?: number}
---@alias by_name.sub {input?: sh.Tensor|number|boolean, other?: sh.Tensor|number|boolean, alpha?: number}
---@alias by_name.subtract {input?: sh.Tensor|number|boolean, other?: sh.Tensor|number|boolean, alpha?: number}
---@alias by_name.sum {input?: sh.Tensor, dim?: integer|integer[], keepdim?: boolean}
---@alias by_name.swapaxes {input?: sh.Tensor, dim0?: integer, dim1?: integer}
---@alias by_name.tensor {data?: any, dtype?: string, requires_grad?: boolean}
---@alias by_name.topk {input?: sh.Tensor, k?: integer, dim?: integer, largest?: boolean, sorted?: boolean}
---@alias by_name.transpose {input?: sh.Tensor, dim0?: integer, dim1?: integer}
---@alias by_name.tril {input?: sh.Tensor, diagonal?: integer}
---@alias by_name.triu {input?: sh.Tensor, diagonal?: integer}
---@alias by_name.unbind {input?: sh.Tensor, dim?: integer}
---@alias by_name.unflatten {input?: sh.Tensor, dim?: integer, sizes?: integer|integer[]}
---@alias by_name.unfold {input?: sh.Tensor, dimension?: integer, size?: integer, step?: integer}
---@alias by_name.unique {input?: sh.Tensor, sorted?: boolean, return_inverse?: boolean, return_counts?: boolean}
---@alias by_name.var {input?: sh.Tensor, dim?: integer|integer[], unbiased?: boolean, keepdim?: boolean, correction?: number}
---@alias by_name.weight_norm {module?: sh.Module, name?: string, dim?: integer|boolean}
---@alias by_name.where {condition?: sh.Tensor, input?: sh.Tensor|number|boolean, other?: sh.Tensor|number|boolean}
---@alias by_name.zeros {size?: integer|integer[], dtype?: string, requires_grad?: boolean}
---@alias by_name.zeros_like {input?: sh.Tensor, dtype?: string, requires_grad?: boolean}

---@class sh
local sh = {}

return sh
