package workflows

import "go.temporal.io/sdk/workflow"

// withoutCancel is context.WithoutCancel for a workflow. It is for work that must finish even if the upgrade is aborted.
func withoutCancel(ctx workflow.Context) workflow.Context {
	disconnected, _ := workflow.NewDisconnectedContext(ctx)
	return disconnected
}

// awaitWithoutCancel waits for a condition, even if the upgrade is aborted.
func awaitWithoutCancel(ctx workflow.Context, condition func() bool) {
	_ = workflow.Await(withoutCancel(ctx), condition) // Await fails only if its context is cancelled
}

// inSequence runs the steps one after another, until a step fails.
func inSequence(ctx workflow.Context, steps ...func(workflow.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// inParallel runs step for all the items concurrently, waits for all of them, and returns the most severe error.
func inParallel[T any](ctx workflow.Context, items []T, step func(workflow.Context, T) error) error {
	errs, unfinished := make([]error, len(items)), len(items)
	for i, item := range items {
		workflow.Go(ctx, func(ctx workflow.Context) {
			errs[i] = step(ctx, item)
			unfinished--
		})
	}
	awaitWithoutCancel(ctx, func() bool { return unfinished == 0 })
	return mostSevere(errs...)
}

// goUntilStopped runs work in a goroutine. The function that it returns cancels the work, and waits for it to end.
func goUntilStopped(ctx workflow.Context, work func(workflow.Context)) (stop func()) {
	ctx, cancel := workflow.WithCancel(ctx)
	ended := false
	workflow.Go(ctx, func(ctx workflow.Context) {
		work(ctx)
		ended = true
	})
	return func() {
		cancel()
		awaitWithoutCancel(ctx, func() bool { return ended })
	}
}

// onSignal calls handle for every signal with the given name, even after an abort.
func onSignal[T any](ctx workflow.Context, name string, options workflow.SignalChannelOptions, handle func(T)) {
	channel := workflow.GetSignalChannelWithOptions(ctx, name, options)
	workflow.Go(withoutCancel(ctx), func(ctx workflow.Context) {
		for {
			var value T
			channel.Receive(ctx, &value)
			handle(value)
		}
	})
}
