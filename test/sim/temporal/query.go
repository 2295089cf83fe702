package temporal

import "strings"

// QueryWith is like Query, for a handler that takes an argument.
func QueryWith[T, Argument any](s *Server, id, name string, argument Argument) (answer T, ok bool) {
	if e := s.runningExecution(id); e != nil && e.queries[name] != nil {
		answer, err := e.queries[name].(func(Argument) (T, error))(argument)
		return answer, err == nil
	}
	return answer, false
}

// Heartbeat returns the last heartbeat of a workflow's running activity whose id has the given prefix, or nil.
func (s *Server) Heartbeat(workflowID, activityPrefix string) any {
	for _, attempt := range s.attempts {
		if !attempt.Superseded() && strings.HasPrefix(attempt.ID, workflowID+"/"+activityPrefix) {
			return attempt.lastHeartbeat()
		}
	}
	return nil
}
